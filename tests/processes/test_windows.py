"""Checks that `--window` keeps only the events inside its windows."""

import time

import pytest
from processes.pipelines import SmallPipeline

from xprobe.errors import XprobeError
from xprobe.events import Event
from xprobe.recording.pipeline.window_filter import WindowFilter
from xprobe.recording.pipeline.windows import Schedule, parse_windows

from support import TARGETS, events, records, selecting, wait_until, warning, xprobe

S = 10**9


def window_at(capture, ts_ns):
    """Returns the number, from 0, of the window that the header puts around a time, or None."""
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


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_plug_ins_ends_share_an_id_only_inside_one_window(has_ids):
    cycles = parse_windows(["1s:1s:0"])
    window_filter = WindowFilter(Schedule(cycles, 0).windows)
    pipeline = SmallPipeline(["acme.x:*"], window_filter, windows=cycles)
    fields = {"kind": "acme.x", "pid": 1, "tid": 1, "name": ',"span_id":1'}
    ends = [
        ("begin", 1.1, 1),
        ("begin", 1.2, 2),
        ("end", 1.3, 2),
        ("instant", 2.5, 3),
        ("end", 3.5, 1),
    ]
    for phase, ts_s, span_id in ends:
        own_id = span_id if has_ids else None
        pipeline.inlets[0].emit(Event(phase=phase, ts_ns=int(ts_s * S), span_id=own_id, **fields))
    pipeline.release(0)
    outer_begin, inner_begin, inner_end, outer_end = (r["span_id"] for r in pipeline.records())
    assert (inner_begin, len({outer_begin, inner_begin, outer_end})) == (inner_end, 3)
    assert {record["name"] for record in pipeline.records()} == {fields["name"]}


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
    "selector",
    [
        "python:python_app:blocks",
        "syscall:read",
        pytest.param("uprobe:libc:read", marks=pytest.mark.slow),
    ],
)
def test_a_span_from_one_window_into_the_next_is_counted_and_not_measured(
    selector, python_312_or_later, start, recording, capture
):
    app = start(python_312_or_later, TARGETS / "python_app.py")
    app.send("exec('def blocks(): os.read(0, 1)', globals())")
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
