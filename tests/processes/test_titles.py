"""A process that has set its title, and so written over what /proc shows of its environment."""

import os
import signal

import pytest

from xprobe.target.process.identity import rank_of
from xprobe.target.process.process import Process

from support import wait_until

# What a title leaves of the first looks like a rank, and so does the last.
ENVIRONMENT = {"LOCAL_RANK": "1", "RANK": "3", "LONG": "x" * 5000, "SLURM_PROCID": "0"}


@pytest.mark.privileged
@pytest.mark.parametrize("flags", [(), ("-static",)], ids=["dynamic", "static"])
@pytest.mark.parametrize("way", ["zeros", "spaces", "part"])
def test_its_environment_is_found_where_it_was_moved(way, flags, build, start):
    process = Process(start(build("titled.c", *flags), way, env=ENVIRONMENT).pid)
    assert process.environment() == {k.encode(): v.encode() for k, v in ENVIRONMENT.items()}
    assert rank_of(process) == 3
    assert len(process.command()) == 1


@pytest.mark.parametrize(("way", "flags"), [("unmoved", ()), ("part", ("-static", "-s"))])
def test_what_is_left_of_it_gives_no_rank(way, flags, build, start):
    assert rank_of(Process(start(build("titled.c", *flags), way, env=ENVIRONMENT).pid)) is None


@pytest.mark.privileged
def test_a_worker_that_empties_its_environment_has_its_masters_rank(build, start):
    (pid,) = Process(start(build("titled.c"), "worker", env=ENVIRONMENT).pid).children()
    try:
        wait_until(lambda: not Process(pid).environment())
        assert rank_of(Process(pid)) == 3
    finally:
        os.kill(pid, signal.SIGKILL)
