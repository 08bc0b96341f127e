"""The versions of CPython that the tests of this folder run on."""

import os

import pytest

from support import slow

# By default there is one version for each kind of hook. `just test-pythons` names them all.
ARE_NAMED = "XPROBE_PYTHONS" in os.environ
VERSIONS = os.environ.get("XPROBE_PYTHONS", "3.9 3.13").split()

# This marks a test that does not depend on the kind of hook, so one version serves the first tier.
any_hook = pytest.mark.parametrize(
    "python", VERSIONS if ARE_NAMED else [*map(slow, VERSIONS[:-1]), VERSIONS[-1]], indirect=True
)
