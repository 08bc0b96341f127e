"""What every command promises: one JSON document, exit statuses, and text that stays text."""

import os
import subprocess
import sys
import threading

import pytest

from captures import span, spans, whole
from support import XPROBE, counts, xprobe

BAD_USAGE = [
    (["measure", "--no-such-flag"], "INVALID_USAGE"),
    (["no-such-command"], "INVALID_USAGE"),
    (["measure"], "INVALID_USAGE"),
    (["trace"], "INVALID_USAGE"),
    (["trace", "--pid", "x"], "INVALID_USAGE"),
    (["trace", "--pid", 1, "--", "true"], "INVALID_USAGE"),
    (["trace", "-o", "-", "--", "true"], "INVALID_USAGE"),
    (["trace", "--duration", "soon", "--", "true"], "INVALID_USAGE"),
    (["trace", "--samples", 0, "--", "true"], "INVALID_USAGE"),
    (["trace", "-e", "uprobe:only\udcff", "--", "true"], "INVALID_EVENT_SELECTOR"),
    (["trace", "-e", "syscall:raed", "--", "true"], "INVALID_EVENT_SELECTOR"),
    (["measure", "x", "--from", "mark:a"], "INVALID_USAGE"),
    (["measure", "x", "--aggregate"], "INVALID_USAGE"),
    (
        ["measure", "x", "--from", "mark:a", "--to", "mark:b", "--match", "best"],
        "INVALID_CORRELATION_POLICY",
    ),
    (["list"], "INVALID_USAGE"),
    (["measure", "x", "--fail-if", "p99>500"], "INVALID_USAGE"),
    (["measure", "x", "--fail-if", "p99>+10%"], "INVALID_USAGE"),
    (["diff", "x", "y", "--fail-if", "p99>2ms"], "INVALID_USAGE"),
    (["export", "x", "--format", "svg", "-o", "y"], "INVALID_USAGE"),
    (["schema", "nothing"], "INVALID_USAGE"),
]


@pytest.mark.parametrize(("arguments", "code"), BAD_USAGE, ids=ascii)
def test_bad_usage(arguments, code):
    error = xprobe(arguments[0], "--json", *arguments[1:]).error(code, 2)
    assert set(error) == {"code", "message", "hints", "details"}


def test_errors_for_people_go_to_stderr():
    outcome = xprobe("measure", "missing.jsonl")
    assert (outcome.status, outcome.stdout) == (1, "")
    assert outcome.stderr.startswith("error [INVALID_CAPTURE]: Cannot read missing.jsonl")


@pytest.mark.parametrize(
    "command",
    [
        "demo",
        "doctor",
        "list",
        "validate",
        "trace",
        "measure",
        "diff",
        "check",
        "export",
        "query",
        "schema",
    ],
)
def test_every_command_takes_the_common_flags(command):
    outcome = xprobe(command, "--help")
    assert outcome.status == 0
    assert all(flag in outcome.stdout for flag in ("--json", "--no-color", "--non-interactive"))


def test_missing_exited_reused_and_thread_targets(build, start):
    def validate(*arguments):
        return xprobe("validate", "--json", "--pid", *arguments)

    validate(2**22 + 1).error("TARGET_NOT_FOUND", 3)
    target = start(build("simple.c"))
    start_time = validate(target.pid).result()["start_time"]
    assert validate(target.pid, "--start-time", start_time).status == 0
    validate(target.pid, "--start-time", start_time - 1).error("TARGET_REUSED", 3)
    target.process.kill()
    os.waitid(os.P_PID, target.pid, os.WEXITED | os.WNOWAIT)
    validate(target.pid).error("TARGET_EXITED", 3)
    release = threading.Event()
    thread = threading.Thread(target=release.wait, daemon=True)
    thread.start()
    assert validate(thread.native_id).error("TARGET_NOT_FOUND", 3)["hints"] == [
        f"Use --pid {os.getpid()}."
    ]
    release.set()


def test_names_stay_text(capture):
    name = "[red]x[/red] :smile: \x1b[2J\x9b'); DROP TABLE events; --"
    capture.write_bytes(whole(span(0, 1500, name)))
    outcome = xprobe("measure", capture, env={"FORCE_COLOR": "1", "NO_COLOR": "1"})
    assert "[red]x[/red] :smile: \\x1b[2J\\x9b'); DROP TABLE events; --" in outcome.stdout
    assert "1.50 µs" in outcome.stdout
    assert "\x1b" not in outcome.stdout
    as_json = xprobe("measure", "--json", capture)
    assert as_json.stdout.isascii()
    assert counts(as_json.result()) == {name: (1, 0, 0)}


def test_one_measurement_gets_a_histogram_that_shows_an_outlier(capture):
    capture.write_bytes(whole(spans(*[100] * 500, 900)))
    lines = xprobe("measure", capture).stdout.splitlines()
    bars = [
        line.split()[-2:] for line in lines if " to " in line and not line.rstrip().endswith("0")
    ]
    assert bars == [["500", "█" * 48], ["1", "▏"]]


def test_a_narrow_ascii_terminal_keeps_its_figures_whole(capture):
    capture.write_bytes(whole(span(0, 12_300_000, "n" * 90)))
    outcome = xprobe("measure", capture, env={"COLUMNS": "72", "PYTHONIOENCODING": "ascii"})
    table = outcome.stdout.partition("\n\n")[0].splitlines()
    assert table[-1].count("12.3 ms") == 4
    assert max(map(len, table)) <= 72


def test_standard_input_and_awkward_paths(tmp_path):
    path = tmp_path / "run [1] *.jsonl"
    path.write_bytes(whole(spans(7)))
    piped = xprobe("measure", "--json", "-", input=path.read_bytes())
    assert piped.result() == xprobe("measure", "--json", path).result()


def test_a_result_that_cannot_be_written(capture):
    capture.write_bytes(whole(spans(7)))
    with open("/dev/full", "w") as full:
        done = subprocess.run([XPROBE, "measure", capture], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert done.stderr.startswith(b"error [WRITE_FAILED]")


def test_help_imports_nothing_heavy():
    script = "import sys, xprobe.cli; print([*{'duckdb', 'pydantic', 'capstone'} & {*sys.modules}])"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"[]\n"
