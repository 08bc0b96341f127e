"""Interpreters that xprobe does not support. Only `just test-pythons` installs and tries them."""

import pytest

from support import xprobe

pytestmark = pytest.mark.privileged


@pytest.mark.parametrize(("version", "name"), [("3.8", "CPython 3.8"), ("3.13t", "free-threaded")])
def test_other_versions_are_refused_by_name(start, find_python, capture, version, name):
    program = [find_python(version), "-c", "print('ready', flush=True); input()"]
    options = ["trace", "--json", "-o", capture, "-e", "python:*:*"]
    for target in (["--pid", start(*program).pid], ["--", *program], ["--", "env", *program]):
        refused = xprobe(*options, *target, input=b"\n")
        assert name in refused.error("UNSUPPORTED_INTERPRETER", 1)["message"]
