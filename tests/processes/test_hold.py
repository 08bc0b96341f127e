"""A process goes on unprobed only while xprobe fails to come, and not for having been late once."""

import os
import time

import pytest

from xprobe.recording import hold
from xprobe.recording.hold import Watch
from xprobe.recording.launch import Command

from support import wait_until

pytestmark = pytest.mark.privileged


@pytest.fixture
def command():
    """Held at its first exec, with two more to come."""
    command = Command(["env", "env", "true"], dict(os.environb), stdout_to_stderr=False)
    yield command
    command.finish()


def outlast_patience(monkeypatch):
    monkeypatch.setattr(hold, "_PATIENCE_S", 0.01)
    monkeypatch.setattr(hold, "_PATIENCE_AT_WORK_S", 0.01)
    time.sleep(0.1)


def is_held_again(command):
    wait_until(lambda: command.hold.waiting() or command.process.has_exited())
    return command.hold.take() == command.process.pid


def test_a_slow_start_does_not_cost_the_next_hold(command):
    command.hold._taken.since -= 100
    command.hold._looked_at -= 100
    command.start(Watch.IMAGES)
    assert is_held_again(command)


def test_nor_does_a_slow_answer(command, monkeypatch):
    command.start(Watch.IMAGES)
    assert is_held_again(command)
    with monkeypatch.context() as patch:
        outlast_patience(patch)
    command.hold.resume(Watch.IMAGES)
    assert is_held_again(command)


def test_one_that_nobody_comes_for_goes_on(command, monkeypatch):
    outlast_patience(monkeypatch)
    command.start(Watch.IMAGES)
    assert wait_until(command.process.has_exited)
