"""However `top` ends or is suspended, it gives the terminal back and leaves nothing running."""

import os
import re
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from watching import Terminal

from support import XPROBE, slow, wait_until, xprobe

FAULTY_VIEW = """
from xprobe.cli import main
from xprobe.cli.top.view import pages
pages.help_page = lambda: 1 / 0
pages.warnings_page = lambda *_: open('stuck', 'w') and __import__('time').sleep(999)
main()
"""


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "Z"


@pytest.fixture
def target(start, build):
    return start(build("paced.c"), 100)


@pytest.fixture
def watch(target, tmp_path):
    """Gives a function that starts `top` on the target, and returns once it shows figures."""
    with ExitStack() as stack:

        def started(*arguments, program=(XPROBE,), **options):
            command = *program, "top", "--pid", target.pid, "--no-children", *arguments
            terminal = stack.enter_context(Terminal(*command, cwd=tmp_path, **options))
            terminal.shows(r"tidy_up +\d")
            assert not terminal.is_restored()
            terminal.helpers = terminal.pids()[1:]
            return terminal

        yield started


def assert_ends(terminal, status=0):
    assert terminal.wait() == status, terminal.text
    assert terminal.is_restored()
    assert {state_of(pid) for pid in terminal.helpers} == {"Z"}
    assert "Traceback" not in terminal.text


@pytest.mark.privileged
@pytest.mark.parametrize(
    "how", ["Ctrl-C", signal.SIGTERM, signal.SIGHUP, slow(signal.SIGINT), slow(signal.SIGQUIT)]
)
def test_a_key_or_a_signal_ends_it(watch, how):
    terminal = watch()
    if isinstance(how, str):
        terminal.press("/", how)
    else:
        terminal.process.send_signal(how)
    assert_ends(terminal)
    assert re.search(r"(?s)The last .*tidy_up", terminal.text)


@pytest.mark.privileged
def test_an_error_in_the_view_is_printed_on_the_restored_terminal(watch):
    terminal = watch(program=(sys.executable, "-c", FAULTY_VIEW))
    terminal.press("?")
    assert_ends(terminal, 1)
    assert "error [INTERNAL_ERROR]: ZeroDivisionError" in terminal.text


@pytest.mark.privileged
@pytest.mark.slow
def test_a_signal_ends_a_view_that_is_stuck(watch, tmp_path):
    terminal = watch(program=(sys.executable, "-c", FAULTY_VIEW))
    terminal.press("!")
    terminal.until((tmp_path / "stuck").exists)
    terminal.process.terminate()
    assert terminal.wait() == 1
    assert terminal.is_restored()
    wait_until(lambda: {state_of(pid) for pid in terminal.helpers} == {"Z"})


@pytest.mark.privileged
@pytest.mark.slow
def test_it_says_when_its_figures_are_old(watch):
    terminal = watch()
    os.kill(terminal.helpers[0], signal.SIGSTOP)
    terminal.shows(r"These figures are \d+ s old")
    os.kill(terminal.helpers[0], signal.SIGCONT)
    terminal.stops_showing("These figures")


@pytest.mark.privileged
@pytest.mark.slow
def test_the_death_of_the_recorder_is_an_error(watch):
    terminal = watch()
    os.kill(terminal.helpers[0], signal.SIGKILL)
    wait_until(lambda: state_of(terminal.helpers[-1]) == "Z")
    assert_ends(terminal, 1)
    assert "The recorder's process was killed" in terminal.text


@pytest.mark.privileged
@pytest.mark.parametrize("how", ["hang up", slow("kill")])
def test_nothing_outlives_a_lost_terminal_or_a_killed_view(watch, how):
    terminal = watch()
    if how == "kill":
        terminal.process.kill()
    else:
        terminal.hang_up()
    assert terminal.wait() == (-signal.SIGKILL if how == "kill" else 0)
    wait_until(lambda: {state_of(pid) for pid in terminal.helpers} == {"Z"})


@pytest.mark.privileged
def test_the_figures_outlast_the_target_and_have_no_colour_if_none_is_wanted(
    watch, target, tmp_path
):
    terminal = watch("-o", "last.jsonl.zst", env={"NO_COLOR": "1"})
    # A SIGCONT that follows no SIGTSTP must not make it take the terminal over twice.
    terminal.process.send_signal(signal.SIGCONT)
    target.finish()
    terminal.shows(r"(?s)ENDED.*The process has exited.*tidy_up")
    terminal.press("t")
    terminal.shows("The recording has ended")
    # To quit at once must not lose the capture.
    terminal.press("w", "q")
    assert_ends(terminal)
    assert "xprobe measure last.jsonl.zst" in terminal.text
    codes = {
        int(code)
        for one in re.findall(rb"\x1b\[([\d;]+)m", terminal.output)
        for code in one.split(b";")
    }
    assert not codes & {*range(30, 39), *range(40, 49), *range(90, 108)}
    (profile,) = xprobe("measure", "--json", tmp_path / "last.jsonl.zst").result()["profiles"]
    assert profile["hot_spots"][0]["name"] == "tidy_up"


@pytest.mark.privileged
def test_ctrl_z_suspends_the_view_and_not_the_recording(target):
    with Terminal(
        "bash", "--norc", "--noediting", "-i", env={"PS1": "$ ", "HISTFILE": ""}
    ) as terminal:
        terminal.press(f"{XPROBE} top --pid {target.pid} --no-children", "Enter")
        terminal.shows(r"tidy_up +\d")
        _, view, recorder, *others = terminal.pids()
        terminal.press("Ctrl-Z")
        terminal.shows("Stopped")
        assert terminal.is_restored()
        assert state_of(view) == "T"
        assert state_of(recorder) in "RS"
        terminal.press("fg", "Enter")
        terminal.shows(r"tidy_up +\d")
        terminal.press("p")
        terminal.shows("PAUSED")
        terminal.press("Ctrl-Z")
        terminal.shows("Stopped")
        terminal.press("kill %1", "Enter")
        terminal.until(lambda: {state_of(pid) for pid in (view, recorder, *others)} == {"Z"})
        assert terminal.is_restored()


@pytest.mark.privileged
@pytest.mark.slow
def test_it_ends_after_its_duration_and_prints_its_warnings(watch):
    terminal = watch("--duration", "3s", "-e", "syscall:getppid", "--no-causes", size=(120, 30))
    terminal.shows("No syscall:getppid in the last")
    assert_ends(terminal)
    assert "warning: syscall:getppid never fired" in terminal.text


@pytest.mark.privileged
@pytest.mark.slow
def test_an_error_in_arming_never_takes_the_screen(target):
    with Terminal(XPROBE, "top", "--pid", target.pid, "-e", "uprobe:paced:handel") as terminal:
        assert terminal.wait() == 1
        assert "SYMBOL_NOT_FOUND" in terminal.text
        assert b"\x1b[?1049h" not in terminal.output


@pytest.mark.privileged
@pytest.mark.slow
def test_a_function_that_is_called_too_often_is_not_timed_for_long(start, build):
    target = start(build("paced.c"), 1_000_000)
    with Terminal(XPROBE, "top", "--pid", target.pid, "--no-causes", size=(160, 24)) as terminal:
        terminal.shows(r"handle +\d")
        terminal.press("/", "handle paced", "Enter", "t")
        terminal.shows("(?s)Stopped timing uprobe:.*handle:.*calls")
        terminal.stops_showing("Spans")
        terminal.press("q")
        assert terminal.wait() == 0
        assert "Stopped timing" in terminal.text


def test_without_a_terminal_it_points_to_intervals():
    outcome = xprobe("top", "--pid", 4242, "-e", "uprobe:*:f")
    assert outcome.status == 2
    assert "xprobe measure --interval 1s --pid 4242 -e 'uprobe:*:f'" in outcome.stderr
    assert "--jsonl" in xprobe("top", "--pid", 4242, "--json").error("INVALID_USAGE", 2)["hints"][1]
