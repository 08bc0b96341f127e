"""`explain` on captures written by hand."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xprobe.analysis.explain.explain import explain
from xprobe.analysis.explain.segments import paint
from xprobe.analysis.measure.question import Question
from xprobe.errors import XprobeError
from xprobe.selectors import Query, parse_selector

from captures import event, mark, opened, span, whole

CONTEXT = ["syscall:*", "sched:off_cpu", "sched:run_queue", "python:gil", "python:gc"]
USUAL = [each for at in range(9) for each in span(10_000 + 1000 * at, 100, span_id=at)]
SLOW = span(0, 1000, span_id=99)


def explained(records, *selectors, between=None, header=None, **question):
    query = Query.between(*between) if between else Query(tuple(map(parse_selector, selectors)))
    header = {"selectors": ["span:work"], "context": CONTEXT} if header is None else header
    with opened(whole(records, **header)) as capture:
        return json.loads(explain(capture, Question(query=query, **question)).document())


def within(kind, name, start, length, tid=1, **attrs):
    return span(start, length, name, kind=kind, tid=tid, attrs=attrs)


def slowest(result):
    instance = result["measurements"][0]["slowest"][0]
    assert sum(instance["breakdown_ns"].values()) == instance["latency_ns"]
    return {part: ns for part, ns in instance["breakdown_ns"].items() if ns}, instance


def codes(result):
    return {each["code"] for each in result["warnings"]}


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.integers(-5, 30), st.integers(1, 20)),
        unique_by=lambda each: each[:2],
    )
)
def test_painting_agrees_with_asking_at_each_moment(drawn):
    layers = [(rank, (start, start + length, (rank, -start))) for rank, start, length in drawn]
    painted = [
        label for first, last, label in paint(0, 25, layers, None) for _ in range(first, last)
    ]
    assert painted == [
        min((label for _, (first, last, label) in layers if first <= now < last), default=None)
        for now in range(25)
    ]


def test_the_most_specific_cause_wins():
    context = [
        *within("gc", "gc", -50, 450, generation=2),
        *within("sched", "page_fault", 10, 7),
        *within("syscall", "fsync", 100, 50, args=[3], file="/a/journal"),
        *within("sched", "off_cpu", 110, 30, asleep=True),
        *within("sched", "run_queue", 135, 5, after="rival"),
        *within("syscall", "futex", 500, 100, args=[16, 137]),
        *within("gil", "gil", 495, 110, holder=2),
        *within("gc", "gc", 480, 130, tid=2, generation=1),
        *within("syscall", "futex", 700, 60, args=[32, 128], ret=0),
        *within("sched", "off_cpu", 705, 50, asleep=True, waker=2),
        *within("syscall", "futex", 800, 11, args=[32, 129]),
        *within("syscall", "pselect6", 820, 13, args=[0]),
        *within("syscall", "munmap", 850, 30),
        *within("sched", "off_cpu", 860, 17, asleep=True),
        *within("gpu_api", "cudaDeviceSynchronize", 990, 500),
        {"kind": "thread", "pid": 1, "tid": 2, "name": "other"},
    ]
    result = explained([*USUAL, *SLOW, *context], "span:work")
    parts, instance = slowest(result)
    assert parts == {
        "gc": 343,
        "page_fault": 7,
        "io": 45,
        "run_queue": 5,
        "gil": 110,
        "lock": 60,
        "sleep": 13,
        "unknown": 17,
        "gpu_wait": 10,
        "on_cpu": 390,
    }
    assert instance["cause"] == "gc"
    assert {each["what"] for each in instance["details"]} >= {
        "generation-2 GC",
        "fsync on /a/journal",
        "waiting for the GIL during generation-1 GC, held by thread 2 (other)",
        "futex 0x20, woken by thread 2 (other)",
        "blocked in munmap",
    }
    (measurement,) = result["measurements"]
    assert {part: ns for part, ns in measurement["typical_ns"].items() if ns} == {"on_cpu": 100}
    first = measurement["verdict"]["findings"][0]
    assert first["text"] == "38% of the time above the median is generation-2 GC (343 ns)"
    assert "-e python:gc --pid 1" in measurement["verdict"]["next_command"]
    assert not codes(result)


def test_the_cause_is_what_grew_and_not_what_is_largest():
    records = []
    for at in range(11):
        start, extra = 10_000 * at, 300 * (at == 4)
        records += [*span(start, 1000 + extra, span_id=at), *within("syscall", "read", start, 900)]
        records += span(start + 950, 10 + extra, "child", span_id=100 + at)
    result = explained(records, "span:work")
    assert slowest(result)[1]["details"] == [{"part": "on_cpu", "what": "in child", "ns": 300}]
    assert "explain -e span:child" in result["measurements"][0]["verdict"]["next_command"]


def test_what_was_not_recorded_is_unknown():
    result = explained([*USUAL, *SLOW], "span:work", header={})
    assert slowest(result)[0] == {"unknown": 1000}
    assert "CONTEXT_MISSING" in codes(result)
    in_python = [
        *within("python", "m:f", 5000, 1),
        *within("syscall", "futex", 0, 400, args=[1, 0]),
    ]
    result = explained(
        [*USUAL, *SLOW, *in_python], header={"selectors": ["span:work"], "context": CONTEXT[:3]}
    )
    assert slowest(result)[0] == {"unknown": 400, "on_cpu": 600}
    loss = {"kind": "loss", "count": 2, "ts_ns": 900}
    assert slowest(explained([*USUAL, *SLOW, loss]))[0] == {"unknown": 1000}


def test_what_was_left_out_of_an_overview_is_unknown():
    left_out = {"code": "LEFT_OUT", "message": "It was refused.", "selector": "sched:off_cpu"}
    header = {"selectors": ["span:work", "sched:off_cpu"], "warnings": [left_out]}
    assert slowest(explained([*USUAL, *SLOW], "span:work", header=header))[0] == {"unknown": 1000}


def test_a_filtered_capture_has_no_typical_instance():
    header = {"selectors": ["span:work"], "context": CONTEXT, "min_duration_ns": 500}
    result = explained([*SLOW, *within("syscall", "nanosleep", 0, 800)], header=header)
    assert (result["measurements"][0]["typical_ns"], slowest(result)[1]["cause"]) == (None, "sleep")
    assert "NO_TYPICAL_INSTANCE" in codes(result)
    (measurement,) = explained([*USUAL, *SLOW], min_duration_ns=500)["measurements"]
    assert (len(measurement["slowest"]), measurement["typical_ns"]["on_cpu"]) == (1, 100)


def test_a_pair_across_threads_is_the_ending_threads():
    records = [
        mark("put", 0),
        mark("got", 1000, tid=2),
        *within("sched", "run_queue", 300, 600, tid=2),
    ]
    result = explained(
        [*records, *within("syscall", "read", 0, 1000)], between=("mark:put", "mark:got")
    )
    assert slowest(result)[0] == {"unknown": 300, "run_queue": 600, "on_cpu": 100}
    assert "CROSSES_THREADS" in codes(result)


def test_a_coroutine_shares_its_thread_and_a_latency_may_be_negative():
    assert "SHARED_THREAD" in codes(explained(span(0, 10, attrs={"async": True})))
    backwards = [event("begin", 10, span_id=1), event("end", 3, span_id=1)]
    assert slowest(explained(backwards))[0] == {"unknown": -7}


def test_steps_are_explained_by_the_gpu_and_by_the_host():
    records = []
    for at in range(5):
        start, late = 10_000 * at, 2000 * (at == 3)
        records += [
            *span(start, 1000 + late, f"ProfilerStep#{at}"),
            *span(start, 100 + late, "load"),
        ]
        records += within("gpu_api", "cudaStreamSynchronize", start + late + 200, 800)
        records += span(start + late + 200, 800, "gemm", kind="kernel", tid=0, device=0, stream=7)
    result = explained(records, header={})
    (steps,) = result["measurements"]
    assert (steps["name"], steps["count"], steps["typical_ns"]["gpu_wait"]) == (
        "ProfilerStep#*",
        5,
        800,
    )
    assert steps["verdict"]["gpu_idle"]["details"] == [
        {"part": "gpu_idle", "what": "in load", "ns": 2000}
    ]
    assert steps["slowest"][1]["details"][0] == {"part": "gpu_wait", "what": "gemm", "ns": 800}


def test_details_that_grew_at_anothers_expense_add_up_to_their_part():
    def reads(start, length, file):
        return within("syscall", "read", start, length, file=file)

    usual = [each for at in range(9) for each in reads(10_000 + 1000 * at, 100, "/usual")]
    records = [
        *USUAL,
        *usual,
        *span(0, 200, span_id=99),
        *reads(0, 150, "/a"),
        *reads(150, 50, "/b"),
    ]
    (finding,) = explained(records)["measurements"][0]["verdict"]["findings"]
    details = {each["what"]: each["ns"] for each in finding["details"]}
    assert (finding["excess_ns"], details) == (100, {"read on /a": 75, "read on /b": 25})


def test_it_must_be_told_what_to_explain():
    with pytest.raises(XprobeError, match="what to explain"):
        explained(SLOW, header={})
