"""Verdicts on stalls and on jitter, and on captures that lack some context."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xprobe.analysis.explain.explain import explain
from xprobe.analysis.explain.segments import Track, stacked
from xprobe.analysis.measure.question import Question
from xprobe.common_notices import process_left_out_notice
from xprobe.selectors import Query, parse_selector

from captures import FOOTER, HEADER, jsonl, mark, opened, span, whole
from support import xprobe

US, MS, S = 10**3, 10**6, 10**9
CONTEXT = {"selectors": ["span:work"], "context": ["syscall:*", "sched:off_cpu"]}
SPANS = {
    "sleep": ("syscall", "nanosleep"),
    "io": ("syscall", "read"),
    "lock": ("syscall", "futex"),
    "run_queue": ("sched", "run_queue"),
    "gc": ("gc", "gc"),
}


def instances(*each_parts, start=0, **fields):
    """Returns instances that begin 10 s apart, each made from its parts' times in order."""
    records = []
    for at, parts in enumerate(each_parts):
        now = began = start + 10 * S * at
        for part, ns in parts.items():
            if part in SPANS and ns:
                records += span(now, ns, SPANS[part][1], kind=SPANS[part][0], **fields)
            now += ns
        records += span(began, now - began, **fields)
    return records


def explained(*files, selector="span:work", between=None, **question):
    query = Query.between(*between) if between else Query((parse_selector(selector),))
    with opened(*files) as capture:
        result = json.loads(explain(capture, Question(query=query, **question)).document())
    return result["measurements"][0] | {"codes": {each["code"] for each in result["warnings"]}}


def with_jitter(usual, part, most_ns, count=40):
    draw = random.Random(7)
    noise = (int(most_ns * draw.random() ** 3) for _ in range(count))
    return [usual | {part: usual.get(part, 0) + ns} for ns in noise]


def parts_of(instance):
    return {part: ns for part, ns in instance["breakdown_ns"].items() if ns}


@pytest.mark.parametrize(
    ("usual", "noisy", "most_ns", "state"),
    [
        ({"sleep": 150 * MS}, "run_queue", 20 * MS, "asleep"),
        ({"sleep": 2 * MS}, "sleep", MS, "asleep"),
        ({"on_cpu": 30 * MS}, "run_queue", 12 * MS, "working on a CPU"),
        ({"on_cpu": 8 * US}, "on_cpu", 6 * US, "working on a CPU"),
        ({"io": 20 * MS, "run_queue": 3 * MS}, "io", 5 * MS, "in I/O"),
    ],
)
def test_jitter_is_no_cause(usual, noisy, most_ns, state):
    probe = {"kind": "span", "name": "*", "probe_cost_ns": 100}
    records = instances(*with_jitter(usual, noisy, most_ns))
    found = explained(whole(records, probes=[probe], **CONTEXT))
    verdict, main = found["verdict"], next(iter(usual))
    assert verdict["text"].startswith(f"steady, {state}.")
    assert (verdict["steady"], verdict["slow_instances"], verdict["excess_ns"]) == (True, 0, 0)
    assert (verdict["findings"][0]["part"], verdict["findings"][0]["excess_ns"]) == (main, 0)
    assert {(each["cause"], each["stalled"]) for each in found["slowest"]} == {(main, False)}


@pytest.mark.parametrize(
    ("part", "ns"),
    [("sleep", 18 * MS), ("gc", 9 * MS), ("lock", 9 * MS), ("run_queue", 40 * MS), ("on_cpu", S)],
)
def test_one_modest_stall_is_found_among_jitter(part, ns):
    all_parts = with_jitter({"sleep": 150 * MS}, "run_queue", 12 * MS, count=300)
    all_parts[137] = {"sleep": 150 * MS, "run_queue": 2 * MS}
    all_parts[137][part] = all_parts[137].get(part, 0) + ns
    found = explained(whole(instances(*all_parts), **CONTEXT), slowest=300)
    (stalled,) = (each for each in found["slowest"] if each["stalled"])
    (finding,) = found["verdict"]["findings"]
    assert (stalled["start_ns"], stalled["cause"], finding["part"]) == (1370 * S, part, part)
    assert finding["mean_ns"] == pytest.approx(ns, abs=MS)


def test_waits_for_a_cpu_count_towards_the_work_that_brought_them():
    usual = [{"on_cpu": 20 * MS, "run_queue": 40 * MS}] * 9
    collecting = {"on_cpu": 20 * MS, "gc": 100 * MS, "run_queue": 240 * MS}
    starved = {"on_cpu": 25 * MS, "run_queue": 300 * MS}
    found = explained(whole(instances(*usual, collecting, starved), **CONTEXT))
    assert [each["cause"] for each in found["slowest"][:2]] == ["gc", "run_queue"]
    assert found["verdict"]["findings"][0]["text"].endswith(
        "is GC (100 ms in 1 of them, and 200 ms of waiting for a CPU to do it)"
    )


def test_brief_stalls_count_where_they_add_up():
    all_parts = [{"on_cpu": (25 if at % 5 == 0 else 5) * US} for at in range(600)]
    verdict = explained(whole(instances(*all_parts), **CONTEXT))["verdict"]
    assert (verdict["slow_instances"], verdict["findings"][0]["mean_ns"]) == (120, 20 * US)


def test_a_wide_spread_is_not_called_steady():
    records = instances(*[{"on_cpu": MS}] * 4, *[{"io": 90 * MS}] * 6)
    verdict = explained(whole(records, **CONTEXT))["verdict"]
    assert (verdict["steady"], verdict["text"][:17]) == (False, "no stall, in I/O.")


def test_each_share_has_the_time_of_the_instances_that_it_is_from(capture):
    usual = {"on_cpu": MS}
    slow = [usual | {"sleep": 30 * MS}, usual | {"sleep": 50 * MS}, usual | {"gc": 20 * MS}]
    capture.write_bytes(whole(instances(*[usual] * 9, *slow), **CONTEXT))
    lines = xprobe("explain", capture).stdout.splitlines()
    at = lines.index(
        "Verdict: 3 of 12 instances are slow, by 33.3 ms on average over the median of 1.00 ms."
    )
    assert lines[at + 1 : at + 3] == [
        "80% of the time above the median is sleep (40.0 ms in each of 2): nanosleep.",
        "20% of the time above the median is GC (20.0 ms in 1 of them).",
    ]
    assert sum("as usual, on_cpu" in line for line in lines) == 2


# One instance from 10 s to 11 s, which no context covers.
WORK = span(10 * S, S)
FILTERED = CONTEXT | {"min_duration_ns": MS}
ELSEWHERE = span(S, MS, "off_cpu", kind="sched", pid=2, tid=2)


def notice(code):
    return {"warnings": [{"code": code, "message": "It was so."}]}


def ended(records, footer, **header):
    return jsonl(HEADER | CONTEXT | header, *records, FOOTER | footer)


def kept(start_ns, end_ns, tid=1):
    return {"kind": "context", "pid": 1, "tid": tid, "start_ns": start_ns, "end_ns": end_ns}


LACKING = {
    "another process": whole([*WORK, *ELSEWHERE], pid=2, **CONTEXT),
    "a process that was left out": ended(
        [*WORK, *ELSEWHERE],
        {"warnings": [process_left_out_notice(1, "What eBPF collects", "It is so.").model_dump()]},
    ),
    "missed time": ended(WORK, {"missed": [{"pid": 1, "start_ns": 0, "end_ns": 12 * S}]}),
    "armed later": whole(
        WORK, clock_pairs=[{"monotonic_ns": 10 * S + MS, "realtime_ns": 0}], **CONTEXT
    ),
    "after the footer": ended(WORK, {"end_ns": 5 * S}),
    "no footer": jsonl(HEADER | CONTEXT, *ELSEWHERE, *WORK),
    "a limit that cut the kernel's ring": ended([*ELSEWHERE, *WORK], {"stop_reason": "samples"}),
    "lines taken out": ended(WORK, {"events": 4}),
    "a loss with no time": ended(WORK, {"dropped": {"ebpf": 3}}),
    "a loss that was noticed late": whole(
        [*ELSEWHERE, *WORK, {"kind": "loss", "collector": "ebpf", "count": 1, "ts_ns": 60 * S}],
        **CONTEXT,
    ),
    "a window that opened late": ended(WORK, notice("WINDOW_OPENED_LATE")),
    "another clock": whole(span(10 * S, S, clock="gpu"), **CONTEXT),
    "filtered scheduling": whole(WORK, **FILTERED | {"selectors": ["span:work", "sched:off_cpu"]}),
    "kept for another thread": whole([*WORK, kept(10 * S, 11 * S, tid=2)], **FILTERED),
    "forgotten, by 0.1.0": ended(WORK, notice("CONTEXT_LOST"), **FILTERED),
}


@pytest.mark.parametrize("how", LACKING)
def test_context_that_was_not_written_is_not_work(how):
    found = explained(LACKING[how])
    assert (parts_of(found["slowest"][0]), found["slowest"][0]["cause"]) == (
        {"unknown": S},
        "unknown",
    )
    assert [each["part"] for each in found["verdict"]["findings"]] == ["unknown"]
    assert "CONTEXT_MISSING" in found["codes"]


def test_context_that_was_written_is_believed():
    files = [
        whole(WORK, pid=1, **CONTEXT),
        whole(WORK, **FILTERED),
        ended(WORK, {"stop_reason": "samples", "ends_together": True, "events": 2}),
        whole([*WORK, kept(10 * S + 7 * MS, 11 * S)], **FILTERED),
    ]
    assert [parts_of(each) for each in explained(*files)["slowest"]].count({"on_cpu": S}) == 3
    assert parts_of(explained(files[-1])["slowest"][0]) == {"unknown": 7 * MS, "on_cpu": 993 * MS}


def test_a_plugins_span_does_not_show_that_its_thread_ran():
    def parts(*records, **header):
        file = whole([*span(10 * S, S, kind="acme.x"), *records], **CONTEXT | header)
        return parts_of(explained(file, selector="acme.x:work")["slowest"][0])

    awake = [mark("a", 10 * S + 100 * MS), mark("b", 10 * S + 300 * MS)]
    blocked = {"kind": "blocked", "pid": 1, "tid": 1, "syscall": "pause"}
    blocked |= {"start_ns": 10 * S + 400 * MS, "end_ns": 99 * S}
    assert parts(*awake, blocked) == {"unknown": 200 * MS, "on_cpu": 200 * MS, "sleep": 600 * MS}
    # Release 0.1.0 kept no context for it.
    filtered = {"selectors": ["acme.x:work"], "min_duration_ns": MS}
    assert parts(mark("a", 0), mark("b", 99 * S), **filtered) == {"unknown": S}


def test_a_thread_seen_only_in_other_windows_may_have_slept():
    windows = [{"start_ns": 0, "duration_ns": 5 * S, "period_ns": 10 * S, "repeat": 3}]
    records = [mark("x", S, tid=2), mark("put", 10 * S), mark("got", 11 * S, tid=2)]
    found = explained(whole(records, windows=windows, **CONTEXT), between=("mark:put", "mark:got"))
    assert parts_of(found["slowest"][0]) == {"unknown": S}


def test_no_context_was_kept_between_two_spikes():
    file = whole([*span(0, S), *span(3 * S, S)], **FILTERED)
    found = explained(file, between=("span:work:exit", "span:work:entry"), policy="first-after")
    assert parts_of(found["slowest"][0]) == {"unknown": 2 * S}


def test_work_is_not_blamed_for_what_another_file_does_not_know():
    without = whole(instances(*[{"on_cpu": 100 * MS}] * 9), selectors=["span:work"])
    known = whole(instances({"on_cpu": 100 * MS, "sleep": 60 * MS}), **CONTEXT)
    found = explained(without, known)
    assert found["slowest"][0]["cause"] == "unknown"
    assert [each["mean_ns"] for each in found["verdict"]["findings"]] == [60 * MS]


def test_nested_instances_share_what_is_inside_them():
    depth = 9
    records = span(100 * MS, 2 * MS, "nanosleep", kind="syscall")
    for at in range(depth):
        records += span((100 - 10 * at) * MS, (2 + 20 * at) * MS, span_id=at)
    found = explained(whole(records, **FILTERED))
    work = next(each for each in found["verdict"]["findings"] if each["part"] == "on_cpu")
    # Each has 20 ms of its own, and the rest of its work is in those inside it.
    assert work["excess_ns"] == sum(20 * at for at in range(depth)) * MS
    assert work["details"][0] == {
        "part": "on_cpu",
        "what": "in work",
        "ns": sum(20 * at for at in range(depth - 1)) * MS,
    }


@pytest.mark.parametrize(
    ("name", "row"),
    [("ProfilerStep#{}", "ProfilerStep#*"), ("aten::mm, seq = 4, op_id = 8{}", "aten::mm")],
)
def test_numbered_names_are_one_detail(name, row):
    records = span(0, 100 * MS)
    for at in range(4):
        records += span((1 + 20 * at) * MS, 20 * MS, name.format(at))
    (detail,) = explained(whole(records, **CONTEXT))["slowest"][0]["details"]
    assert detail == {"part": "on_cpu", "what": f"in {row}", "ns": 80 * MS}


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 9))), st.integers(0, 30), st.data())
def test_sums_over_time_agree_with_asking_at_each_moment(drawn, start, data):
    segments = [(first, first + length, at) for at, (first, length) in enumerate(drawn)]
    pieces = [(first, last, [*labels]) for first, last, labels in stacked(segments)]
    covering = {now: [at for a, b, at in segments if a <= now < b] for now in range(30)}
    assert {now: labels for a, b, labels in pieces for now in range(a, b)} == {
        now: labels for now, labels in covering.items() if labels
    }
    end = data.draw(st.integers(start, 30))
    expected = sum(bool(covering[now]) for now in range(start, end))
    assert Track(pieces).covered_ns(start, end) == expected
