"""Checks that a terminal shows the steps of arming, and that none of them stays on it."""

import os
import pty
import sys
import termios

import pytest
from on_terminal import ERASE, on_terminal

from xprobe import progress
from xprobe.cli import progress_line

from support import slow, xprobe

FORKING = """
import os, sys
reader, writer = os.pipe()
for _ in range(2):
    if not os.fork():
        os.close(writer)
        os.read(reader, 1)
        os._exit(0)
print("ready", flush=True)
sys.stdin.read()
"""


@pytest.mark.privileged
def test_each_step_is_shown_and_then_erased(start):
    target = start(sys.executable, "-c", FORKING)
    selectors = "-e", "uprobe:libc:getppid", "-e", "python:gc", "-e", "python:app:work"
    shown = on_terminal(
        "trace", "--pid", target.pid, "--children", *selectors, "--duration=0.1", "-o", os.devnull
    )
    assert shown.status == 0
    assert shown.steps[0] == "Starting"
    assert {
        "Resolving selectors: reading the symbols of libc.so.6",
        "Arming: process 2 of 3: injecting the agent",
        "Arming: compiling eBPF",
        "Arming: calibrating the cost of probes",
    } <= set(shown.steps)
    assert "..." not in shown.written.partition("Recording ")[2]
    assert shown.screen.startswith("Injecting the agent")
    assert "..." not in shown.screen
    assert max(map(len, shown.lines)) <= 80
    # All three processes give this warning.
    if sys.version_info < (3, 12):
        assert shown.screen.count("Before Python 3.12") == 1
        assert f"In each of processes {target.pid}" in shown.screen


@pytest.mark.privileged
@pytest.mark.slow
def test_a_launched_command_gets_a_clean_line():
    shown = on_terminal("trace", "-e", "syscall:write", "-o", os.devnull, "--", "echo", "hello")
    assert "Arming: compiling eBPF" in shown.steps
    assert "\nhello\n" in shown.screen
    assert "..." not in shown.screen


def test_an_error_takes_the_place_of_the_progress():
    shown = on_terminal("validate", "--pid", os.getpid(), "-e", "uprobe:libc:nonesuch", columns=30)
    assert shown.screen.startswith("error [SYMBOL_NOT_FOUND]")
    assert "Reading the symbols of lib" in shown.steps
    assert max(map(len, shown.steps)) + len("...") < 30


@pytest.mark.parametrize(
    ("flags", "env"), [(["--non-interactive"], {}), slow([], {"TERM": "dumb"})]
)
def test_nothing_is_redrawn_on_request(flags, env):
    shown = on_terminal("list", "--pid", os.getpid(), "syscall:read", *flags, env=env)
    assert (shown.status, ERASE in shown.written) == (0, False)


def test_nothing_is_drawn_on_a_pipe():
    assert xprobe("list", "--pid", os.getpid(), "syscall:read").stderr == ""


def test_a_stopped_terminal_holds_no_step_up(monkeypatch):
    reader, terminal = pty.openpty()
    monkeypatch.setattr(progress_line, "_STDERR", terminal)
    with open(reader, "rb", 0) as screen, open(terminal, "wb"):
        with progress.reported_to(progress_line.ProgressLine()):
            termios.tcflow(terminal, termios.TCOOFF)
            with progress.step("unseen"):
                termios.tcflow(terminal, termios.TCOON)
                with progress.step("\x1b[2J"):
                    first = screen.read(100)
        assert first.decode() == ERASE + r"Unseen: \x1b[2J..."
