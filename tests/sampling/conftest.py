import pytest

from xprobe.collectors.perf.host import find_perf
from xprobe.errors import XprobeError


@pytest.fixture(scope="session")
def python_before_311(find_python):
    return find_python("3.9")


@pytest.fixture(scope="session")
def perf(lacking):
    try:
        return find_perf()
    except XprobeError as error:
        return lacking(error.message)


@pytest.fixture(scope="session")
def spinner(build, perf):
    return build("sampled.cpp", "-pthread", "-fno-omit-frame-pointer")
