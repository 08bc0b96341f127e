"""An interpreter inside another program, which loads it privately and restarts it."""

import os
import subprocess

import pytest

from support import counts, warning, xprobe

OPTIONS = ["-e", "python:__main__:f"]


@pytest.fixture
def embedder(request, build, python, lacking):
    program = (
        "import sysconfig; print('{LIBDIR}/{INSTSONAME}'.format(**sysconfig.get_config_vars()))"
    )
    library = subprocess.check_output([python, "-c", program], text=True).strip()
    if ".so" not in library or not os.path.exists(library):
        if request.node.callspec.params["python"] == "3.15":
            pytest.skip("does not apply: conda-forge's 3.15 does not ship its shared library")
        lacking(f"{python} has no shared library")
    return build("python_embedder.c"), library


@pytest.mark.privileged
def test_attached(embedder, start, during):
    target = start(*embedder)
    for _ in range(2):
        result = during(target, OPTIONS, "run", "run")
        assert counts(result) == {"__main__:f": (37, 0, 0)}
        assert warning(result, "PYTHON_FINALISED")
    target.finish()


def test_launched(embedder):
    outcome = xprobe("measure", "--json", *OPTIONS, "--", *embedder, input=b"\n\n\n")
    assert counts(outcome.result()) == {"__main__:f": (111, 0, 0)}
