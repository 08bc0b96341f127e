"""However a recording ends, the target is unharmed and the capture says what happened."""

import json
import os
import signal
import stat
import subprocess
import time

import pytest

from support import (
    PIPE,
    Tracer,
    counts,
    events,
    is_patched,
    measure,
    records,
    slow,
    wait_until,
    warning,
    xprobe,
)

pytestmark = pytest.mark.privileged


@pytest.fixture
def steady(build, start):
    target = start(build("steady.c"))
    yield target
    assert not is_patched(target, build("steady.c"))
    assert target.finish() == 0


def trace(target, *arguments):
    return ["trace", "--pid", target.pid, "-e", "uprobe:steady:*e*", *arguments]


def test_header_means_armed(build, start, reaped, capture):
    target = start(build("simple.c"))
    tracer = Tracer("trace", "--pid", target.pid, "-e", "uprobe:simple:leaf", "-o", capture)
    reaped.append(tracer.process)
    wait_until(lambda: capture.exists() and capture.stat().st_size)
    before = time.monotonic_ns()
    target.finish()
    assert tracer.wait().status == 0
    header, process, *_, footer = records(capture)
    assert (header["kind"], header["schema_version"]) == ("header", 1)
    assert {"capture_id", "host", "boot_id", "command", "clock_pairs", "tool_version"} < set(header)
    assert header["selectors"] == ["uprobe:simple:leaf"]
    assert (process["kind"], process["pid"], process["parent"]) == (
        "process",
        target.pid,
        os.getpid(),
    )
    assert (footer["stop_reason"], footer["events"]) == ("target_exit", 2474)
    assert (footer["dropped"], footer["validated"]) == ({"ebpf": 0}, 4)
    assert before < events(capture)[0]["ts_ns"] < events(capture)[-1]["ts_ns"] < time.monotonic_ns()
    assert stat.S_IMODE(capture.stat().st_mode) == 0o600


@pytest.mark.parametrize("number", [slow(signal.SIGINT), signal.SIGTERM], ids=str)
def test_signal_leaves_a_complete_capture(steady, background, capture, number):
    tracer = background(*trace(steady, "-o", capture, "--json"))
    wait_until(lambda: b'"end"' in capture.read_bytes())
    result = tracer.stop(number).result()
    assert result["stop_reason"] == "signal"
    assert result["capture"]["events"] == len(events(capture))
    assert measure(capture)["capture"]["complete"] is True


def test_nothing_happened_is_still_complete(build, start, capture):
    what = ["--pid", start(build("simple.c")).pid, "-e", "uprobe:simple:leaf", "-o", capture]
    result = xprobe("trace", "--json", *what, "--duration", "0.1").result()
    assert (result["stop_reason"], result["capture"]["events"]) == ("duration", 0)
    assert warning(result, "PROBE_NEVER_FIRED")["names"] == ["leaf"]
    assert (
        "never fired"
        in xprobe("measure", "--json", capture).error("NO_MATCHED_SAMPLES", 1)["hints"][0]
    )


@pytest.mark.parametrize("suffix", [slow(""), slow(".gz"), ".zst"])
def test_sigkill_leaves_no_probe_and_a_readable_capture(steady, background, tmp_path, suffix):
    capture = tmp_path / f"capture.jsonl{suffix}"
    tracer = background(*trace(steady, "-o", capture))
    wait_until(lambda: capture.stat().st_size > 20_000)
    tracer.stop(signal.SIGKILL)
    result = measure(capture)
    assert result["capture"]["complete"] is False
    assert counts(result)["leaf"][0] > 20
    warning(result, "CAPTURE_INCOMPLETE")


def test_sigkill_with_perf_events(steady, background, capture, build):
    tracer = background(*trace(steady, "-o", capture), env={"XPROBE_UPROBE_BACKEND": "perf"})
    assert is_patched(steady, build("steady.c"))
    tracer.stop(signal.SIGKILL)


def test_full_ring_is_counted_and_never_blocks(build, start, background, capture):
    target = start(build("simple.c"))
    what = ["--pid", target.pid, "-e", "uprobe:simple:leaf", "--buffer-size", "64K"]
    tracer = background("trace", "--json", *what, "-o", capture)
    tracer.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, tracer.process.pid, os.WSTOPPED)
    target.finish()
    result = tracer.stop(signal.SIGCONT).result()
    written, dropped = result["capture"]["events"], result["capture"]["dropped"]
    assert dropped > 0
    assert written + dropped == 2 * 1237
    assert sum(each["count"] for each in records(capture) if each["kind"] == "loss") == dropped
    assert f"{dropped:,}" in warning(measure(capture), "EVENTS_DROPPED")["message"]


def test_ring_wraps_around(steady, capture):
    arguments = trace(steady, "--buffer-size", "256K", "--max-events", 20_011, "--strict")
    assert xprobe(*arguments, "-o", capture).status == 0
    assert len(events(capture)) == records(capture)[-1]["validated"] == 20_011
    assert records(capture)[-1]["stop_reason"] == "max_events"


@pytest.mark.parametrize("mode", [[], ["--aggregate"]], ids=["events", "aggregate"])
def test_samples_is_exact(steady, mode):
    result = measure("--pid", steady.pid, "-e", "uprobe:steady:outer", "--samples", 137, *mode)
    assert counts(result)["outer"][0] == 137


def test_full_disk(steady, tmp_path):
    small_disk = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=64k x "$0" && exec "$@"',
    ]
    arguments = trace(steady, "--json", "-o", tmp_path / "capture.jsonl")
    error = xprobe(*arguments, prefix=[*small_disk, tmp_path]).error("WRITE_FAILED", 1)
    assert "No space left" in error["message"]


def test_closed_pipe(steady, background):
    tracer = background(*trace(steady, "-o", "-"))
    assert json.loads(tracer.process.stdout.readline())["kind"] == "header"
    tracer.process.stdout.close()
    tracer.process.stdout = None
    outcome = tracer.wait()
    assert outcome.status == 128 + signal.SIGPIPE
    assert "error" not in outcome.stderr


def test_old_capture_is_kept_and_names_expand(steady, tmp_path):
    capture = tmp_path / f"{os.uname().nodename}-{steady.pid}-0.jsonl.gz"
    capture.write_text("precious")
    output = ["-o", tmp_path / "%h-%p-%r.jsonl.gz", "--samples", 5]
    assert xprobe(*trace(steady, *output, "-e", "uprobe:steady:missing")).status == 1
    assert capture.read_text() == "precious"
    assert xprobe(*trace(steady, *output)).status == 0
    assert capture.with_suffix(".gz.old").read_text() == "precious"
    assert b'"footer"' in subprocess.run(["zcat", capture], stdout=PIPE, check=True).stdout


def test_timestamps_are_the_hosts_in_a_time_namespace(steady, capture):
    shifted = ["unshare", "--time", "--monotonic", "86400", "--fork"]
    assert xprobe(*trace(steady, "-o", capture, "--samples", 1), prefix=shifted).status == 0
    header, *_, footer = records(capture)
    assert header["clock_pairs"][0]["monotonic_ns"] < footer["clock_pairs"][0]["monotonic_ns"]
    assert footer["clock_pairs"][0]["monotonic_ns"] < time.monotonic_ns()
