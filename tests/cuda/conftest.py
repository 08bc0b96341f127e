import sys

import pytest


@pytest.fixture
def cupti_python(lacking):
    if sys.version_info >= (3, 14):
        lacking("cupti-python 13.0 has no wheel for this Python")
