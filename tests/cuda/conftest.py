import functools
import tempfile
from pathlib import Path

import pytest

from stand_in import StandIn


@pytest.fixture(scope="session")
def stand_in_for(public_folder):
    @functools.cache
    def built(release, program_flags=()):
        return StandIn(release, Path(tempfile.mkdtemp(dir=public_folder))).build(program_flags)

    return built


@pytest.fixture(scope="session")
def cuda(stand_in_for):
    return stand_in_for("13.0")
