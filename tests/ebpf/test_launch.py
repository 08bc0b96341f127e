"""`-- CMD`: held until armed, followed through exec, and otherwise left as it is."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from support import (
    PIPE,
    Target,
    counts,
    events,
    measure,
    records,
    slow,
    wait_until,
    warning,
    xprobe,
)

pytestmark = pytest.mark.privileged


def test_first_calls_are_seen_and_stdout_stays_json(build):
    outcome = xprobe("measure", "--json", "-e", "uprobe:simple:main", "--", build("simple.c"))
    assert counts(outcome.result()) == {"main": (1, 0, 0)}
    assert "ready\ndone " in outcome.stderr


@pytest.mark.parametrize("flags", [(), slow(("-static",))], ids=["dynamic", "static"])
def test_followed_through_exec(build, backend, flags):
    wrapper = ["sh", "-c", 'exec env "$0"', build("simple.c", *flags)]
    result = xprobe("measure", "--json", "-e", "uprobe:simple:outer", "--", *wrapper).result()
    assert counts(result) == {"outer": (1237, 0, 0)}


@pytest.fixture
def unforeseen(plugin, tmp_path):
    """Gives a path to the plugin from which its name cannot be guessed."""
    (link := tmp_path / "link.so").symlink_to(plugin)
    return link


@pytest.mark.parametrize(
    ("binary", "children"), [slow("libplugin", "--children"), ("*", "--no-children")]
)
def test_a_loaded_library_is_probed_before_its_constructor(
    build, unforeseen, binary, children, backend
):
    what = ["-e", f"uprobe:{binary}:plugin_work", "-e", "uprobe:loader:main", children]
    result = xprobe("measure", "--json", *what, "--", build("loader.c"), unforeseen).result()
    assert counts(result) == {"plugin_work": (3 + 541, 0, 0), "main": (1, 0, 0)}
    codes = {each["code"] for each in result["warnings"]}
    assert codes & {"COMMAND_HELD", "PROBED_LATE"} == {"COMMAND_HELD"}


def test_a_wrong_guess_does_not_hide_the_library_that_is_loaded(
    build, plugin, unforeseen, tmp_path
):
    decoy = shutil.copy(plugin, tmp_path)
    what = ["-e", "uprobe:libplugin:plugin_work", "--", build("loader.c"), decoy, unforeseen]
    assert counts(xprobe("measure", "--json", *what).result()) == {"plugin_work": (3 + 541, 0, 0)}


def test_a_stopped_xprobe_holds_no_load_for_long(build, unforeseen, background, capture):
    what = ["-e", "uprobe:libplugin:plugin_work", "-o", capture]
    tracer = background("trace", *what, "--", build("loader.c"), unforeseen, stdin=PIPE)
    target = Target.of(tracer.process)
    assert target.read() == "ready"
    tracer.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: state_of(tracer.process.pid) == "T")
    assert [target.step() for _ in range(3)] == ["loaded", "called", "done 17330"]
    wait_until(lambda: state_of(records(capture)[0]["pid"]) == "Z")
    assert "ended before xprobe could probe it" in tracer.stop(signal.SIGCONT).stderr
    assert warning(records(capture)[-1], "PROBED_LATE")["names"] == ["libplugin.so"]


@pytest.mark.slow
def test_libc_is_probed_before_main(build):
    result = xprobe("measure", "--json", "-e", "uprobe:libc:puts", "--", build("simple.c")).result()
    assert counts(result) == {"puts": (1, 0, 0)}


def test_overview_has_none_of_xprobes_own_syscalls(build, capture):
    assert xprobe("trace", "-o", capture, "--", build("syscalls.c", "-static")).status == 0
    found = counts(measure(capture))
    assert found["getppid"] == (1237, 0, 0)
    assert "execve" not in found
    assert all(ends == 0 for _, _, ends in found.values())


def test_execve_from_another_thread(capture):
    script = (
        "import os, threading; threading.Thread(target=os.execvp, args=('true', ['x'])).start()"
    )
    command = [sys.executable, "-c", script]
    assert xprobe("trace", "-e", "syscall:execve", "-o", capture, "--", *command).status == 0
    begin, end = events(capture)[-2:]
    assert (begin["span_id"], end["attrs"]["ret"]) == (end["span_id"], 0)
    assert begin["tid"] != end["tid"] == end["pid"]


@pytest.mark.parametrize(("script", "status"), [("exit 37", 37), slow("kill -KILL $$", 137)])
def test_exit_status_is_the_commands(capture, script, status):
    assert xprobe("trace", "-o", capture, "--", "sh", "-c", script).status == status
    assert records(capture)[-1]["exit_status"] == status


def test_command_inherits_nothing_of_xprobes(capture):
    script = "env; ls /proc/$$/fd; ulimit -n; exec grep -E 'Sig(Ign|Blk)|Tracer' /proc/self/status"
    bare = ["env", "-i", "PATH=/usr/bin:/bin", "XPROBE_UPROBE_BACKEND=perf"]
    traced = xprobe("trace", "--no-inject", "-o", capture, "--", "sh", "-c", script, prefix=bare)
    untraced = xprobe(prefix=[*bare, "sh", "-c", script])
    assert traced.stdout == untraced.stdout != ""


def test_bad_selector_means_the_command_never_runs(build, tmp_path):
    selector = f"uprobe:{build('simple.c')}:outre"
    outcome = xprobe("trace", "--json", "-e", selector, "--", "touch", "ran", cwd=tmp_path)
    assert "outer" in outcome.error("SYMBOL_NOT_FOUND", 1)["hints"][0]
    assert os.listdir(tmp_path) == []


def test_selector_that_never_resolves_fails_at_the_end(build, capture):
    what = ["-e", "uprobe:libc:mallco", "-o", capture]
    outcome = xprobe("trace", "--json", *what, "--", build("simple.c"))
    assert "malloc" in outcome.error("SYMBOL_NOT_FOUND", 1)["hints"][0]
    assert "done " in outcome.stderr
    assert records(capture)[-1]["kind"] == "footer"


def test_missing_command():
    error = xprobe("trace", "--json", "--", "no-such-command").error("TARGET_NOT_FOUND", 3)
    assert "no-such-command" in error["message"]


def test_command_outlives_a_bounded_recording(build, background, capture):
    what = ["-e", "uprobe:steady:leaf", "--samples", 50, "-o", capture]
    tracer = background("trace", *what, "--", build("steady.c"), stdin=PIPE)
    tracer.await_stderr(b"Waiting for the command")
    assert records(capture)[-1]["stop_reason"] == "samples"
    outcome = tracer.wait()
    assert (outcome.status, outcome.stdout) == (0, "ready\ndone 0\n")


def test_sigterm_is_passed_on(build, background, capture):
    tracer = background("trace", "-o", capture, "--", build("steady.c"), stdin=PIPE)
    tracer.process.terminate()
    assert tracer.process.wait() == 128 + signal.SIGTERM
    assert records(capture)[-1]["stop_reason"] == "signal"


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def test_a_watched_command_keeps_its_signals_and_survives_xprobe(background, capture):
    script = "trap 'echo caught' USR1; echo $$; read -r line; read -r line; echo survived"
    what = ["-e", "uprobe:libnever:work", "-o", capture]
    tracer = background("trace", *what, "--", "sh", "-c", script, stdin=PIPE)
    pid = int(tracer.process.stdout.readline())
    assert "TracerPid:\t0\n" in Path(f"/proc/{pid}/status").read_text()
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: state_of(pid) == "T")
    os.kill(pid, signal.SIGCONT)
    os.kill(pid, signal.SIGUSR1)
    assert tracer.process.stdout.readline() == b"caught\n"
    assert tracer.stop(signal.SIGKILL).stdout == "survived\n"


def test_a_stalled_reader_does_not_hold_the_command(build, unforeseen, background):
    what = ["-e", "uprobe:libplugin:plugin_work", "-e", "syscall:*", "-o", "-"]
    script = 'i=0; while [ $i -lt 2000 ]; do i=$((i+1)); echo >/dev/null; done; exec "$@"'
    tracer = background(
        "trace", *what, "--", "sh", "-c", script, "sh", build("loader.c"), unforeseen
    )
    wait_until(lambda: tracer.process.stderr.readline().startswith(b"done "))
    assert b'"footer"' in tracer.process.stdout.read()


def test_a_hold_sends_no_signal(unforeseen, capture):
    script = (
        "import ctypes, signal, sys;"
        "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals());"
        "ctypes.CDLL(sys.argv[1]); print(signal.sigpending())"
    )
    what = ["-e", "uprobe:libplugin:plugin_work", "-o", capture]
    outcome = xprobe("trace", *what, "--", sys.executable, "-c", script, unforeseen)
    assert (outcome.stdout, counts(measure(capture))) == ("set()\n", {"plugin_work": (3, 0, 0)})


def test_a_crash_is_named_and_its_status_kept():
    outcome = xprobe("measure", "--json", "-e", "syscall:fsync", "--", "sh", "-c", "kill -SEGV $$")
    hints = outcome.error("NO_MATCHED_SAMPLES", 128 + signal.SIGSEGV)["hints"]
    assert "The command was killed by signal 11 (Segmentation fault)." in hints
