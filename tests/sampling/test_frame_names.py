"""Tests the selectors of Python frames, and the estimated times of py-spy's samples."""

import os
from contextlib import closing

import pytest

from xprobe.collectors.pyspy.threads import spread
from xprobe.collectors.sampling.python_names import PythonNames
from xprobe.collectors.sampling.target_files import TargetFiles
from xprobe.selectors import parse_selector
from xprobe.target.process.process import Process

SOURCE = """class A:
    def run(self):
        return [each for each in ()]
class B:
    @property
    def run(self):
        def inner(): pass
"""


@pytest.fixture
def names():
    with closing(TargetFiles(Process(os.getpid()))) as files:
        yield PythonNames(files)


@pytest.mark.parametrize(
    ("file", "module"),
    [
        ("/v/lib/python3.12/site-packages/google/cloud/x.py", "google.cloud.x"),
        ("/usr/lib/python3.12/json/__init__.py", "json"),
        ("/usr/lib/python3/dist-packages/yaml/reader.py", "yaml.reader"),
        ("/app/tool/__main__.py", "__main__"),
        ("/app/namespace/util.py", "namespace.util"),
        ('/app/odd: "name".py', 'odd? "name"'),
        ("<frozen posixpath>", "posixpath"),
        ("<frozen _collections_abc>", "collections.abc"),
        ("<frozen importlib._bootstrap>", "_frozen_importlib"),
        ("<string>", "__main__"),
    ],
)
def test_the_selector_matches_the_modules_name(names, file, module):
    selector = parse_selector(names.frame("A.run", file, 1, True).selector)
    assert selector.matches_name(f"{module}:A.run")
    assert not selector.matches_name(f"{module}:B.run")


def test_a_bare_name_is_qualified_from_the_source(names, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").touch()
    (file := tmp_path / "shop/cart.py").write_text(SOURCE)
    found = [("run", 3), ("<listcomp>", 3), ("run", 5), ("inner", 7), ("moved", 2)]
    assert [names.frame(name, str(file), line, False).selector for name, line in found] == [
        f"python:*shop.cart:{qualified}"
        for qualified in (
            "A.run",
            "A.run.<locals>.<listcomp>",
            "B.run",
            "B.run.<locals>.inner",
            "*moved",
        )
    ]


def test_samples_are_placed_where_their_thread_ran():
    ran_then_slept_then_ran = [(0, 0), (100, 100), (900, 100), (1000, 200)]
    assert spread(4, ran_then_slept_then_ran, 0, 1000) == [25, 75, 925, 975]
    assert spread(2, [], 0, 1000) == [250, 750]
