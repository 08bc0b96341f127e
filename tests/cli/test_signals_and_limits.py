"""A signal or a lack of resources ends an analysis with its own error, and leaves no file."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from xprobe.errors import Code, XprobeError
from xprobe.exhaustion import as_exhaustion

from captures import spans, whole
from support import Tracer, wait_until, xprobe

# One call that lasts for hours, and in which DuckDB never looks for an interruption.
ENDLESS = "SELECT levenshtein(repeat('a', 3_000_000), repeat('b', 3_000_000))"


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


def cpu_ticks(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_any_statement(number, capture, scratch, reaped):
    capture.write_bytes(whole(spans(5)))
    words = ["query", "--json", capture, "--sql", ENDLESS]
    query = Tracer(*words, env={"TMPDIR": str(scratch)}, prefix=["env", "--default-signal=HUP"])
    reaped.append(query.process)
    wait_until(lambda: list(scratch.glob("*/*.parquet")))
    before = cpu_ticks(query.process.pid)
    wait_until(lambda: cpu_ticks(query.process.pid) > before + 30)
    query.process.send_signal(number)
    query.process.wait(60)
    query.wait().error("INTERRUPTED", 1)
    assert list(scratch.iterdir()) == []


def run_with_quick_exit(program, *arguments, prefix=()):
    opening = """
import os, signal, subprocess, sys
from xprobe import quick_exit
quick_exit.set_report("interrupted", "", "interrupted")
quick_exit.set_report("out_of_memory", "", "out of memory")
"""
    command = [*prefix, sys.executable, "-c", opening + program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_an_interrupted_export_leaves_the_old_file(tmp_path):
    program = """
from xprobe.render.exports.destination import write_atomically
def chunks():
    yield bytes(1 << 20)
    os.kill(os.getpid(), signal.SIGTERM)
quick_exit.enable()
write_atomically(sys.argv[1], chunks())
"""
    (tmp_path / "out").write_text("old")
    done = run_with_quick_exit(program, tmp_path / "out")
    assert (done.returncode, done.stderr) == (1, "interrupted")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("out", "old")]


def test_a_launched_command_gets_the_signal_and_is_waited_for():
    """The command signals its parent, and on its own signal says whether that is still there."""
    script = 'trap "kill -0 $PPID && echo waited; exit" TERM; '
    script += "read; kill $PPID; while kill -0 $PPID; do :; done"
    program = """
command = subprocess.Popen(["bash", "-c", sys.argv[1]], stdin=subprocess.PIPE)
quick_exit.enable(command.pid)
command.stdin.close()
signal.pause()
"""
    done = run_with_quick_exit(program, script)
    assert (done.returncode, done.stdout, done.stderr) == (1, "waited\n", "interrupted")


@pytest.mark.parametrize(("taken", "status"), [(700, 1), (1, -signal.SIGABRT)])
def test_a_crash_is_put_down_to_address_space_only_if_that_is_short(taken, status):
    program = f"""
import mmap, threading
quick_exit.catch_crashes()
quick_exit.enable()
kept = mmap.mmap(-1, {taken} << 20)
threading.Thread(target=os.abort).start()
signal.pause()
"""
    done = run_with_quick_exit(program, prefix=["prlimit", f"--as={1 << 30}", "--core=0"])
    assert (done.returncode, done.stderr) == (status, "out of memory" * (status == 1))


@pytest.mark.parametrize(
    ("limit", "files", "resource", "remedy"),
    [
        ("--nofile=6", 1, "file_descriptors", "ulimit -n"),
        ("--nofile=14", 15, "file_descriptors", "ulimit -n"),
        (f"--as={40 << 20}", 1, "address_space", "ulimit -v"),
        (f"--as={110 << 20}", 1, "address_space", "ulimit -v"),
    ],
)
def test_a_limit_is_named(limit, files, resource, remedy, capture, scratch):
    capture.write_bytes(whole(spans(5)))
    words = ["measure", "--json", *[capture] * files]
    outcome = xprobe(*words, prefix=["prlimit", limit], env={"TMPDIR": str(scratch)})
    error = outcome.error("LIMIT_EXCEEDED", 1)
    assert error["details"]["resource"] == resource
    assert remedy in error["hints"][0]
    assert remedy in outcome.stderr
    assert list(scratch.iterdir()) == []


def test_modest_limits_are_enough(capture):
    capture.write_bytes(whole(spans(5)))
    limits = ["prlimit", "--nofile=14:1024", f"--as={600 << 20}"]
    result = xprobe("measure", "--json", *[capture] * 15, prefix=limits).result()
    assert result["measurements"][0]["count"] == 15


@pytest.mark.parametrize(
    ("cause", "resource"),
    [
        (OSError(errno.EMFILE, os.strerror(errno.EMFILE)), "file_descriptors"),
        (duckdb.InvalidInputException("Malformed JSON: memory allocation failed"), "memory"),
        (MemoryError(), "memory"),
        (RuntimeError("can't start new thread"), "threads"),
        (ValueError("it is not JSON"), None),
    ],
)
def test_a_lack_is_not_blamed_on_the_file(cause, resource):
    error = XprobeError(Code.INVALID_CAPTURE, "It is damaged.")
    error.__context__ = cause
    found = as_exhaustion(error)
    assert (found and found.details["resource"]) == resource
