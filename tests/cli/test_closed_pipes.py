"""Checks that a reader may close xprobe's output, as `head` does, and that a full disk may not."""

import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from captures import span, whole
from support import XPROBE, Outcome, is_patched, slow

BROKEN_PIPE = 128 + signal.SIGPIPE


@contextmanager
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        yield pipe


def run(words, stdout, stderr=subprocess.PIPE, **options):
    words = words.split() if isinstance(words, str) else words
    done = subprocess.run([XPROBE, *words], stdout=stdout, stderr=stderr, **options)
    return Outcome(done.returncode, "", (done.stderr or b"").decode())


def unread(words, **options):
    with closed_pipe() as pipe:
        return run(words, pipe, **options)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Makes a working folder with one capture, which is also the folder for temporary files."""
    (tmp_path / "a.jsonl").write_bytes(whole(span(0, 5000, "work")))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))


PRINTING = [
    "--version",
    "measure --help",
    "measure a.jsonl",
    "export a.jsonl --format jsonl -o -",
    *map(
        slow,
        [
            "--help",
            "schema",
            "measure a.jsonl --json",
            "check a.jsonl",
            "query a.jsonl --sql select(1)",
            "export a.jsonl --format parquet -o /dev/stdout",
        ],
    ),
]


@pytest.mark.parametrize("words", PRINTING)
def test_a_closed_pipe_is_silent_and_leaves_nothing(words):
    outcome = unread(words)
    assert (outcome.status, outcome.stderr) == (BROKEN_PIPE, "")
    assert os.listdir() == ["a.jsonl"]


@pytest.mark.parametrize("words", PRINTING)
def test_a_full_disk_is_an_error(words):
    with open("/dev/full", "wb") as full:
        outcome = run(words, full)
    assert outcome.status == 1
    assert outcome.stderr.startswith("error [WRITE_FAILED]")


def test_a_crossed_limit_outranks_a_closed_pipe():
    outcome = unread("measure a.jsonl -e span:work --fail-if max>1us")
    assert outcome.status == 5
    assert "max>1us" in outcome.stderr


@pytest.mark.parametrize(
    ("words", "status"),
    [("measure a.jsonl", BROKEN_PIPE), slow("measure a.jsonl --fail-if max>1us", 5), ("no", 2)],
)
def test_standard_error_may_be_closed_too(words, status):
    with closed_pipe() as pipe:
        assert run(words, pipe, pipe).status == status


def test_a_closed_pipe_that_is_not_standard_output_is_an_error():
    with closed_pipe() as pipe:
        words = f"export a.jsonl --format jsonl -o /dev/fd/{pipe.fileno()}"
        outcome = run(words, subprocess.DEVNULL, pass_fds=[pipe.fileno()])
    assert outcome.status == 1
    assert "WRITE_FAILED" in outcome.stderr


@pytest.mark.privileged
@pytest.mark.parametrize("command", [("trace", "-o", "-"), slow(("measure",))], ids=" ".join)
def test_a_recording_of_an_idle_target_ends_with_its_reader(command, background, start, build):
    program = build("steady.c")
    target = start(program)
    tracer = background(*command, "--pid", target.pid, "-e", "uprobe:steady:main")
    assert is_patched(target, program)
    tracer.process.stdout.close()
    tracer.process.stdout = None
    outcome = tracer.wait()
    assert (outcome.status, "error" in outcome.stderr) == (BROKEN_PIPE, False)
    assert not is_patched(target, program)


@pytest.mark.privileged
@pytest.mark.parametrize(("own", "status"), [(7, 7), slow(0, BROKEN_PIPE)])
def test_a_launched_command_keeps_its_failure(own, status):
    outcome = unread(["measure", "-e", "syscall:*", "--", "sh", "-c", f"exit {own}"])
    assert (outcome.status, "error" in outcome.stderr) == (status, False)
