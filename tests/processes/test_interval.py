"""Checks that every collector counts in one interval."""

from collections import defaultdict

import pytest
from processes.pipelines import COUNTED, SmallPipeline, native_batch

from xprobe.events import Event
from xprobe.recording.pipeline.interval import EarlySpanFilter, Interval, IntervalFilter

from captures import FOOTER, HEADER, event, jsonl, measure_bytes
from support import by_name, events, records, selecting, wait_until, xprobe

CYCLE = [("step", "begin"), ("inside", "begin"), ("inside", "end"), ("step", "end")]


def assert_in_lockstep(capture):
    """Checks that nothing is missing between the edges, wherever they cut each thread's cycle."""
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


def emit(inlet, is_native, *events):
    if is_native:
        inlet.emit_batch(native_batch(events, COUNTED))
    else:
        for made in events:
            inlet.emit(made)
        inlet.flush()


def times(pipeline):
    return sorted(record["ts_ns"] for record in pipeline.records())


@pytest.mark.parametrize("is_native", [True, False])
def test_the_end_of_a_span_that_began_too_early_is_no_sample(is_native):
    filters = EarlySpanFilter(Interval(10)), IntervalFilter(Interval(10))
    pipeline = SmallPipeline(["span:x"], *filters, samples=9)
    (inlet,) = pipeline.inlets

    def end_of(phase, ts_ns, span_id):
        return mark("span", ts_ns, span_id=span_id).model_copy(update={"phase": phase})

    emit(inlet, is_native, end_of("begin", 5, 1), end_of("begin", 11, 2), end_of("end", 12, 2))
    emit(inlet, is_native, end_of("end", 13, 1))
    assert (pipeline.totals.events, pipeline.totals.counted) == (3, 1)


def test_lines_and_events_keep_to_the_interval_unless_they_have_their_own_clock():
    pipeline = SmallPipeline(["mark:*", "acme.tick:*"], IntervalFilter(Interval(10, 20)))
    native, plug_in = pipeline.inlets
    marks = [*(mark("mark", ns) for ns in (9, 10, 20, 21)), mark("mark", 99, clock="other")]
    emit(native, True, *marks)
    emit(plug_in, False, *marks)
    assert times(pipeline) == [10, 10, 20, 20, 99, 99]
    assert (pipeline.totals.events, pipeline.totals.counted) == (6, 6)


@pytest.mark.parametrize("limit", ["samples", "max_events"])
def test_events_that_a_filter_drops_take_up_no_room(limit):
    pipeline = SmallPipeline(["acme.tick:*"], IntervalFilter(Interval(100)), **{limit: 37})
    emit(*pipeline.inlets, False, *(mark("acme.tick", ns) for ns in range(200)))
    assert times(pipeline) == [*range(100, 137)]


def test_a_plug_in_whose_events_all_miss_the_interval_never_fired():
    pipeline = SmallPipeline(["acme.tick:*"], IntervalFilter(Interval(100)))
    (inlet,) = pipeline.inlets
    emit(inlet, False, mark("acme.tick", 1))
    assert [notice.selector for notice in inlet.never_fired()] == ["acme.tick:*"]
    emit(inlet, False, mark("acme.tick", 100))
    assert inlet.never_fired() == []


@pytest.mark.parametrize("limit", ["samples", "max_events"])
def test_a_limit_keeps_the_earliest_events_whichever_collector_is_read_first(limit):
    pipeline = SmallPipeline(["mark:*", "acme.tick:*"], has_cutoff=True, **{limit: 37})
    native, plug_in = pipeline.inlets
    emit(native, True, *(mark("mark", ns) for ns in range(2, 200, 2)))
    pipeline.release(0)
    emit(plug_in, False, *(mark("acme.tick", ns) for ns in range(1, 200, 2)))
    pipeline.release(0, is_last=True)
    assert times(pipeline) == [*range(1, 38)]
    assert (pipeline.totals.events, pipeline.totals.counted) == (37, 37)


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
