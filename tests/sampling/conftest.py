import glob
import shutil
import subprocess
import sys

import pytest

from xprobe.collectors.sampling.perf.host import find_perf
from xprobe.errors import XprobeError


def _python_where(condition):
    others = glob.glob("/root/.pyenv/versions/3.*/bin/python")
    named = [shutil.which(f"python3.{minor}") for minor in range(9, 15)]
    for path in filter(None, [sys.executable, *named, *others]):
        test = f"import sys; assert {condition}; print(sys.executable)"
        if found := subprocess.run([path, "-c", test], capture_output=True, text=True).stdout:
            return found.strip()
    pytest.skip(f"needs a Python with {condition}")


@pytest.fixture(scope="session")
def python_312_or_later():
    return _python_where("sys.version_info >= (3, 12)")


@pytest.fixture(scope="session")
def python_before_311():
    return _python_where("(3, 8) <= sys.version_info < (3, 11)")


@pytest.fixture(scope="session")
def perf(lacking):
    try:
        return find_perf()
    except XprobeError as error:
        return lacking(error.message)


@pytest.fixture(scope="session")
def spinner(build, perf):
    return build("sampled.cpp", "-pthread", "-fno-omit-frame-pointer")
