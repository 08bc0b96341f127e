"""The probe cost that is shown beside a latency, and what is said of it."""

import itertools

import pytest
from hypothesis import strategies as st

from captures import given_in_tiers, measure_bytes, span, whole
from support import by_name, warning, xprobe

NVTX = {
    "kind": "nvtx",
    "name": "*",
    "selectors": ["nvtx:range"],
    "probe_cost_ns": 3,
    "hit_cost_ns": 7,
}
GLOB = "uprobe:server:*"
IDS = itertools.count()


def function(number, name, **fields):
    probe = {
        "kind": "function",
        "id": number,
        "name": name,
        "selectors": [GLOB],
        "binary": "/server",
    }
    return probe | {"probe_cost_ns": 100, "hit_cost_ns": 200} | fields


def call(number, name, start, length, hits, **fields):
    """Returns a call whose ends carry the thread's totals `hits`. Each hit costs 100 ns."""
    ends = span(start, length, name, kind="function", probe=number, span_id=next(IDS), **fields)
    return [
        each | {"probe_hits": n, "probe_ns": 100 * n} for each, n in zip(ends, hits, strict=True)
    ]


def nvtx(start, length, name, **fields):
    return span(start, length, name, kind="nvtx", span_id=next(IDS), **fields)


def cost_of(result, name):
    found = by_name(result)[name]
    return found["probe_cost_ns"], found.get("probe_hits")


@given_in_tiers(
    st.lists(st.tuples(*[st.integers(0, 12)] * 2, st.integers(1, 2)), min_size=1, max_size=6),
    examples=10,
)
def test_the_events_inside_a_span_on_its_thread_are_counted(ranges):
    events = [
        each
        for index, (start, length, tid) in enumerate(ranges)
        for each in nvtx(100 * start + index, 100 * length + 50, str(index), tid=tid)
    ]
    result = measure_bytes(whole(events, probes=[NVTX]))
    for begin, end in zip(events[::2], events[1::2], strict=True):
        inside = sum(
            each["tid"] == begin["tid"] and begin["ts_ns"] < each["ts_ns"] < end["ts_ns"]
            for each in events
        )
        assert cost_of(result, begin["name"]) == (3 + 7 * inside, 2 + inside)


def test_totals_and_another_collectors_events_add_up():
    events = [
        *call(0, "get", 0, 10_000, (5, 14)),
        *nvtx(10, 20, "inner"),
        *nvtx(-5, 20_000, "outer"),
    ]
    probes = [function(0, "get"), NVTX]
    result = measure_bytes(whole(events, probes=probes))
    assert cost_of(result, "get") == (900 + 2 * 7, 10 + 2)
    assert cost_of(result, "outer") == (3 + 2 * 200 + 2 * 7, 6)
    assert result["warnings"] == []

    probes[0]["has_unseen_hits"] = True
    result = measure_bytes(whole(events, probes=probes, selectors=[GLOB, "nvtx:range"]))
    assert (cost_of(result, "get"), cost_of(result, "outer")) == ((914, 12), (None, None))
    assert "outer" in warning(result, "NESTED_PROBES")["names"]


def test_a_pair_has_a_cost_only_on_one_thread():
    events = [*call(0, "put", 0, 500, (0, 1)), *call(1, "get", 9000, 500, (7, 8))]
    probes, pair = (
        [function(0, "put"), function(1, "get")],
        ("uprobe:*:put:entry", "uprobe:*:get:entry"),
    )
    (found,) = measure_bytes(whole(events, probes=probes), between=pair)["measurements"]
    assert (found["probe_cost_ns"], found["probe_hits"]) == (700, 8)
    events[2]["tid"] = events[3]["tid"] = 2
    (found,) = measure_bytes(whole(events, probes=probes), between=pair)["measurements"]
    assert found["probe_cost_ns"] is None


def test_a_span_around_a_call_that_cupti_traced_has_no_known_cost():
    launch = span(10, 20, "cudaLaunchKernel", kind="gpu_api", span_id=1)
    events = [*nvtx(0, 1000, "launches"), *launch, *nvtx(2000, 1000, "computes")]
    result = measure_bytes(whole(events, probes=[NVTX]), "nvtx:range")
    assert (cost_of(result, "launches"), cost_of(result, "computes")) == ((None, None), (3, 2))


def test_a_tail_that_is_mostly_probes_is_a_headline_too():
    events = [
        each for n in range(9) for each in call(0, "get", 10_000 * n, 1000, (2 * n, 2 * n + 1))
    ]
    events += call(0, "get", 100_000, 110_000, (18, 1018))
    result = measure_bytes(whole(events, probes=[function(0, "get", has_unseen_hits=True)]))
    assert result["warnings"][0]["message"].startswith("Most of the latency of get is the probes'")


@pytest.mark.parametrize(
    ("others_callees", "given", "advice"),
    [
        ([64, 80], [GLOB], "-e uprobe:server:get"),
        ([64], [GLOB], "-e cpu:sample"),
        ([64], [GLOB, "cpu:sample"], "Time a longer span."),
    ],
    ids=["others' sites", "its own sites", "sampled already"],
)
def test_the_headline_comes_first_with_a_way_that_helps(capture, others_callees, given, advice):
    probes = [
        function(0, "get", tail_callees=[64], has_unseen_hits=True),
        function(1, "put", tail_callees=others_callees, has_unseen_hits=True),
    ]
    silence = {"code": "PROBE_NEVER_FIRED", "message": "put never fired.", "names": ["put"]}
    events = call(0, "get", 0, 1000, (0, 9))
    capture.write_bytes(whole(events, probes=probes, selectors=given, warnings=[silence]))
    first = xprobe("measure", "--json", capture).result()["warnings"][0]
    assert (first["code"], first["names"]) == ("PROBE_COST", ["get"])
    assert "900 ns of a median of 1.00 µs" in first["message"]
    assert first["message"].endswith(advice)
    printed = xprobe("measure", capture)
    assert printed.stdout.splitlines()[0] == f"warning: {first['message']}"
    assert first["message"] not in printed.stderr
