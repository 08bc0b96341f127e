"""`--window`."""

import time

import pytest

from xprobe.errors import XprobeError
from xprobe.recording.pipeline.windows import Schedule, parse_windows

from support import TARGETS, events, records, selecting, wait_until, warning, xprobe

S = 10**9


def window_at(capture, ts_ns):
    """Which window, counted from 0, by the header alone."""
    (window,) = records(capture)[0]["windows"]
    number, into_ns = divmod(ts_ns - window["start_ns"], window["period_ns"])
    is_inside = 0 <= number < (window["repeat"] or 2**63) and into_ns < window["duration_ns"]
    return number if is_inside else None


def test_cycles_follow_one_another():
    schedule = Schedule(parse_windows(["1:2:2", "10s:1s:0"]), 100 * S)
    times = 100, 102, 103, 105, 106, 116, 117, 1000
    openings = [schedule.opening(each * S) // S for each in times]
    assert openings == [101, 101, 104, 104, 116, 116, 127, 1007]
    assert Schedule(parse_windows(["0:1:1"]), 0).opening(S) is None


@pytest.mark.parametrize("texts", [["1s"], ["1:0:1"], ["1:1:-1"], ["x:1:1"], ["0:1:0", "0:1:1"]])
def test_a_bad_window_is_bad_usage(texts):
    with pytest.raises(XprobeError) as raised:
        parse_windows(texts)
    assert (raised.value.exit_status, bool(raised.value.hints)) == (2, True)


@pytest.mark.privileged
def test_every_collector_keeps_to_the_windows(python_312_or_later, start, recording, capture):
    app = start(python_312_or_later, TARGETS / "python_app.py")
    app.process.stdin.write(b"repeat(lambda: (fib(2), os.getppid(), sum(range(9999))), 10**9)\n")
    app.process.stdin.flush()
    chosen = selecting("python:python_app:fib", "syscall:getppid", "cpu:sample", "python:sample")
    result = recording(app, *chosen, "--window", "300ms:300ms:3").wait().result()
    found = events(capture)
    header = records(capture)[0]["windows"][0]
    into = [
        divmod(ns - header["start_ns"], header["period_ns"])
        for ns in (each["ts_ns"] for each in found)
    ]
    assert {(number, ns < header["duration_ns"]) for number, ns in into} == {
        (number, True) for number in range(3)
    }
    assert {each["name"] for each in found} == {"__main__:fib", "getppid", "cpu", "python"}
    assert records(capture)[-1]["stop_reason"] == "windows"
    assert warning(result, "WINDOWED")
    assert xprobe("check", capture).status == 0


@pytest.mark.privileged
@pytest.mark.parametrize(
    "selector", ["python:python_app:blocks", "syscall:read", "uprobe:libc:read"]
)
def test_a_span_from_one_window_into_the_next_is_counted_and_not_measured(
    selector, python_312_or_later, start, recording, capture
):
    app = start(python_312_or_later, TARGETS / "python_app.py")
    app.tell("exec('def blocks(): os.read(0, 1)', globals())")
    tracer = recording(app, "-e", selector, "--window", "300ms:700ms:0")
    opened_ns = records(capture)[0]["windows"][0]["start_ns"]
    wait_until(lambda: time.monotonic_ns() > opened_ns)
    app.process.stdin.write(b"blocks()\n")
    app.process.stdin.flush()
    wait_until(lambda: window_at(capture, time.monotonic_ns()))
    app.step()
    outcome = tracer.stop()
    begin = events(capture, phase="begin")[0]
    ends = events(capture, phase="end")
    assert window_at(capture, begin["ts_ns"]) < window_at(capture, ends[-1]["ts_ns"])
    assert begin["span_id"] not in {each["span_id"] for each in ends}
    assert outcome.error("NO_MATCHED_SAMPLES", 1)
