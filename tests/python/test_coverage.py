"""Which of the selected functions never ran."""

import pytest

from python_versions import any_hook
from support import TARGETS, measure, script, selecting, slow, xprobe

SHAPE = ["-e", "python:python_app:Shape.*"]


def never_ran(*arguments):
    found = measure("--coverage", *arguments)["coverage"]
    assert found["selected"] == found["ran"] + len(found["never_ran"])
    return found["selected"], [each["name"].rpartition(":")[2] for each in found["never_ran"]]


@any_hook
def test_launched_captures_are_merged(python, tmp_path):
    runs = {
        "a": ("Shape.static()", []),
        "b": ("Shape().size", ["--min-duration", "1h"]),
        "c": ("0", []),
    }
    for name, (line, options) in runs.items():
        command = [*SHAPE, *options, "-o", tmp_path / name, "--", python, TARGETS / "python_app.py"]
        assert xprobe("trace", *command, input=script(line)).status == 0
    rest = ["Shape.Inner.method", "Shape.method", "Shape.of_class"]
    assert never_ran(tmp_path / "c") == (5, [*rest, "Shape.size", "Shape.static"])
    assert never_ran(*(tmp_path / each for each in runs)) == (5, rest)
    assert never_ran(tmp_path / "a", "-e", "python:python_app:*.s*") == (2, ["Shape.size"])
    assert "python:__main__:Shape.size" in xprobe("measure", "--coverage", tmp_path / "a").stdout


@pytest.mark.privileged
@any_hook
def test_attached(app, during):
    options = [*SHAPE, "-e", "python:*:decorated*", "--exclude", "Inner|wrapper", "--coverage"]
    found = during(app, options, "Shape().method()", "decorated()")["coverage"]
    names = [each["name"].removeprefix("__main__:Shape.") for each in found["never_ran"]]
    assert (found["ran"], names) == (3, ["of_class", "size", "static"])


@pytest.mark.privileged
@pytest.mark.parametrize("options", [slow([]), ["--min-duration", "1h"]])
def test_native(tmp_path, options):
    functions = selecting("uprobe:libc:mkdir", "uprobe:libc:rmdir", "uprobe:libc:chroot")
    for name in ("mkdir", "rmdir"):
        output = ["-o", tmp_path / name]
        assert (
            xprobe("trace", *functions, *options, *output, "--", name, tmp_path / "new").status == 0
        )
    assert never_ran(tmp_path / "mkdir") == (3, ["chroot", "rmdir"])
    assert never_ran(tmp_path / "mkdir", tmp_path / "rmdir") == (3, ["chroot"])


def test_a_capture_that_cannot_tell(capture):
    capture.write_text(
        '{"kind":"python","phase":"instant","ts_ns":1,"pid":1,"tid":1,"name":"a:b"}\n'
    )
    xprobe("measure", "--json", "--coverage", capture).error("NO_MATCHED_SAMPLES", 1)
