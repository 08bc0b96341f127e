"""Every collector counts in one interval."""

import io
import json
from collections import defaultdict

import pytest

from xprobe.events import Event
from xprobe.recording.options import Options
from xprobe.recording.pipeline.cutoff import Cutoff
from xprobe.recording.pipeline.interval import Interval, IntervalGate
from xprobe.recording.pipeline.sink import CollectorSink, Totals
from xprobe.selectors import Query, parse_selector

from captures import FOOTER, HEADER, event, jsonl, measure_bytes
from support import by_name, events, records, selecting, wait_until, xprobe

CYCLE = [("step", "begin"), ("inside", "begin"), ("inside", "end"), ("step", "end")]


def assert_in_lockstep(capture):
    """Wherever the edges cut the cycle of each thread, nothing between them is missing."""
    on_thread = defaultdict(list)
    for each in sorted(events(capture), key=lambda each: each["ts_ns"]):
        on_thread[each["tid"]].append(CYCLE.index((each["name"], each["phase"])))
    assert len(on_thread) == 2
    for places in on_thread.values():
        # The end of a range that was open at the start is counted, and is no event.
        places = places[places.index(0) :] if places.index(0) < len(CYCLE) else []
        assert places == [at % len(CYCLE) for at in range(max(len(places), 1))]
    assert xprobe("check", capture).status == 0


@pytest.mark.privileged
def test_collectors_start_together_and_a_signal_stops_them_together(
    build, start, recording, capture
):
    target = start(build("lockstep.c"))
    tracer = recording(target, *selecting("uprobe:lockstep:step", "nvtx:range"))
    wait_until(lambda: capture.read_bytes().count(b"\n") > 200)
    tracer.stop().result()
    assert_in_lockstep(capture)
    assert records(capture)[0]["start_ns"] <= min(each["ts_ns"] for each in events(capture))


@pytest.mark.privileged
def test_a_limit_ends_every_collector_at_one_time(build, start, recording, capture):
    target = start(build("lockstep.c"))
    chosen = selecting("nvtx:range", "uprobe:lockstep:step")
    found = by_name(recording(target, *chosen, "--samples", "237").wait().result())
    assert found["step"]["count"] + found["inside"]["count"] == 237
    assert_in_lockstep(capture)


def mark(kind, ts_ns, **more):
    return Event(kind=kind, phase="instant", ts_ns=ts_ns, pid=1, tid=1, name="x", **more)


def sinks_for(written, totals, options):
    return [
        CollectorSink(each.kind, [each], written, totals, options, None)
        for each in options.query.selectors
    ]


def test_the_end_of_a_span_that_began_too_early_is_no_sample():
    totals, options = Totals(), Options(query=Query((parse_selector("span:x"),)), samples=9)
    (sink,) = sinks_for(io.BytesIO(), totals, options)
    gate = IntervalGate(Interval(10), sink, counts_spans=True)

    def end_of(phase, ts_ns, span_id):
        return mark("span", ts_ns, span_id=span_id).model_copy(update={"phase": phase})

    emit_natively(gate, [end_of("begin", 5, 1), end_of("begin", 11, 2), end_of("end", 12, 2)], 1)
    emit_natively(gate, [end_of("end", 13, 1)], 1)
    assert (totals.events, totals.samples) == (3, 1)


def emit_natively(sink, marks, samples):
    sink.emit_lines(b"".join(each.line() for each in marks), len(marks), samples, False)


def times(written):
    return sorted(json.loads(line)["ts_ns"] for line in written.getvalue().splitlines())


QUERY = Query(tuple(map(parse_selector, ["mark:*", "acme.tick:*"])))


def test_lines_and_events_keep_to_the_interval_unless_they_have_their_own_clock():
    written, totals = io.BytesIO(), Totals()
    native, plug_in = (
        IntervalGate(Interval(10, 20), each)
        for each in sinks_for(written, totals, Options(query=QUERY))
    )
    marks = [*(mark("mark", ns) for ns in (9, 10, 20, 21)), mark("mark", 99, clock="other")]
    emit_natively(native, marks, len(marks))
    for each in marks:
        plug_in.emit(each)
    assert times(written) == [10, 10, 20, 20, 99, 99]
    assert (totals.events, totals.samples) == (6, 6)


@pytest.mark.parametrize("limit", ["samples", "max_events"])
def test_a_limit_keeps_the_earliest_events_whichever_collector_is_read_first(limit):
    written, totals = io.BytesIO(), Totals()
    options = Options(query=QUERY, **{limit: 37})
    cutoff = Cutoff(options, totals)
    native, plug_in = map(cutoff.before, sinks_for(written, totals, options))
    emit_natively(native, [mark("mark", ns) for ns in range(2, 200, 2)], 99)
    cutoff.release(0)
    for ns in range(1, 200, 2):
        plug_in.emit(mark("acme.tick", ns))
    cutoff.finish()
    assert times(written) == [*range(1, 38)]
    assert (totals.events, totals.samples) == (37, 37)


@pytest.mark.parametrize("policy", [None, "first-after", "next"])
def test_a_child_pairs_only_from_when_both_its_collectors_were_armed(policy):
    starts = [event("begin", ns, pid=pid) for pid in (1, 2) for ns in range(0, 1000, 100)]
    ends = [
        event("instant", each["ts_ns"] + 7, kind="mark", pid=each["pid"], tid=2)
        for each in starts
        if each["pid"] == 1 or each["ts_ns"] > 450
    ]
    missed = [{"pid": 2, "selectors": ["mark:work"], "start_ns": 0, "end_ns": 450}]
    capture = jsonl(HEADER, *starts, *ends, FOOTER | {"missed": missed})
    result = measure_bytes(capture, between=("span:work:entry", "mark:work"), policy=policy)
    (found,) = result["measurements"]
    assert (found["count"], found["latency_ns"]["max"], found["unmatched_start"]) == (15, 7, 0)
