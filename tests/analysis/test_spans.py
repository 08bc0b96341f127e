import math
from fractions import Fraction

import pytest
from hypothesis import strategies as st

from xprobe.errors import XprobeError

from captures import event, given_in_tiers, mark, measure_bytes, span, spans, whole
from support import by_name, counts, warning, xprobe

FRACTIONS = {"p50": "0.5", "p90": "0.9", "p95": "0.95", "p99": "0.99", "p999": "0.999"}


def nearest_rank(values):
    ordered = sorted(values)
    ranks = {key: math.ceil(Fraction(q) * len(values)) for key, q in FRACTIONS.items()}
    ends = {"min": ordered[0], "max": ordered[-1], "total": sum(values)}
    return {key: ordered[rank - 1] for key, rank in ranks.items()} | ends


def test_percentiles_are_nearest_rank_at_every_size():
    sizes = [*range(1, 130), 999, 1000, 1001, 2000]
    events = [
        each for n in sizes for at in range(n) for each in span(0, at, str(n), span_id=n << 20 | at)
    ]
    found = by_name(measure_bytes(whole(events)))
    for size in sizes:
        assert found[str(size)]["latency_ns"] == nearest_rank(range(size)) | {
            "mean": (size - 1) / 2
        }


def test_the_result_is_the_contracts():
    events = [*spans(30, -5, 20), event("begin", 9, span_id=7), event("end", 9, span_id=8)]
    result = measure_bytes(whole(events), slowest=2)
    (found,) = result["measurements"]
    assert found.pop("latency_ns") == nearest_rank([30, -5, 20]) | {"mean": 15.0}
    assert sum(bucket["count"] for bucket in found.pop("histogram")) == 2
    assert found == {
        "kind": "span",
        "name": "work",
        "selector": "span:work",
        "match": "exact",
        "confidence": "exact",
        "count": 3,
        "unmatched_start": 1,
        "unmatched_end": 1,
        "ambiguous": 0,
        "negative": 1,
        "approximate": False,
        "probe_cost_ns": None,
        "slowest": [
            {"pid": 1, "tid": 1, "start_ns": 0, "latency_ns": 30},
            {"pid": 1, "tid": 1, "start_ns": 2000, "latency_ns": 20},
        ],
    }
    assert (result["schema_version"], result["ok"]) == (1, True)
    assert result["capture"] == {"events": 8, "dropped": 0, "complete": True}
    assert [each["code"] for each in result["warnings"]] == [
        "UNMATCHED_EVENTS",
        "NEGATIVE_LATENCIES",
    ]


def test_largest_total_first_and_ids_are_per_process_and_kind():
    events = [
        *span(0, 5, "small", span_id=1),
        *span(1, 50, "large", span_id=1, pid=2),
        *span(2, 9, "other", span_id=1, kind="acme.db"),
    ]
    assert list(counts(measure_bytes(whole(events)))) == ["large", "other", "small"]


def test_timestamps_never_pass_through_a_float():
    result = measure_bytes(whole(span(2**63 - 10, 3)))
    assert result["measurements"][0]["slowest"][0] == {
        "pid": 1,
        "tid": 1,
        "start_ns": 2**63 - 10,
        "latency_ns": 3,
    }


ENDS = st.tuples(st.sampled_from(["begin", "end"]), st.integers(0, 12), st.integers(1, 2))


@given_in_tiers(st.lists(ENDS, max_size=30), examples=40)
def test_ends_without_ids_pair_last_in_first_out(rows):
    rows = [*rows, ("begin", 0, 9), ("end", 1, 9)]
    stacks, latencies, stray = {}, [], 0
    for phase, ts_ns, tid in sorted(rows, key=lambda row: row[1]):
        stack = stacks.setdefault(tid, [])
        if phase == "begin":
            stack.append(ts_ns)
        elif stack:
            latencies.append(ts_ns - stack.pop())
        else:
            stray += 1
    result = measure_bytes(whole(event(phase, ts_ns, tid=tid) for phase, ts_ns, tid in rows))
    assert counts(result) == {"work": (len(latencies), sum(map(len, stacks.values())), stray)}
    assert result["measurements"][0]["latency_ns"].items() >= nearest_rank(latencies).items()


def test_seq_orders_equal_timestamps():
    events = [event("end", 5, seq=2), event("begin", 5, seq=1)]
    assert counts(measure_bytes(whole(events))) == {"work": (1, 0, 0)}


def test_a_reused_span_id_is_paired_in_order_and_reported():
    result = measure_bytes(whole([*span(0, 3, span_id=1), *span(10, 4, span_id=1)]))
    assert result["measurements"][0]["latency_ns"]["total"] == 7
    warning(result, "DUPLICATE_SPAN_IDS")


def test_selectors_go_by_the_probe_table():
    def probe(id, binary, symbol):
        return {"kind": "function", "id": id, "name": "A::f", "binary": binary, "symbols": [symbol]}

    probes = [probe(0, "/lib/liba.so.1", "_ZN1A1fEi"), probe(1, "/bin/b", "_ZN1A1fEd")]
    events = [
        each
        for id in (0, 1)
        for each in span(0, 10**id, "A::f", kind="function", probe=id, span_id=id)
    ]

    def total(selector):
        return measure_bytes(whole(events, probes=probes), selector)["measurements"][0][
            "latency_ns"
        ]["total"]

    assert total("uprobe:*:A::*") == 11
    assert total("uprobe:liba:A::f") == total("uprobe:*:_ZN1A1fEi") == 1
    assert total("uprobe:./b:A::f") == total("uprobe:*:symbol=A::f(double)") == 10


def test_nothing_matched_says_what_the_capture_holds():
    with pytest.raises(XprobeError) as raised:
        measure_bytes(whole([*spans(1), mark("tick", 3)]), "span:wrok")
    assert raised.value.code == "NO_MATCHED_SAMPLES"
    assert "span:wrok matched 0 events" in raised.value.message
    assert raised.value.hints == ["The capture holds span work (2), mark tick (1)."]


def test_min_duration_at_analysis_is_stated():
    result = measure_bytes(whole(spans(5, 10, 15)), min_duration_ns=10)
    assert (counts(result), result["capture"]["min_duration_ns"]) == ({"work": (2, 0, 0)}, 10)
    warning(result, "MIN_DURATION_FILTER")


def test_spans_that_end_at_a_tail_call_are_marked_in_the_table(tmp_path):
    ends = [event("end", at + 5, "f", span_id=at, attrs={"tail_call": True}) for at in range(37)]
    begins = [event("begin", at, "f", span_id=at) for at in range(37)]
    (tmp_path / "c.jsonl").write_bytes(
        whole([each | {"kind": "function"} for each in begins + ends])
    )
    heading, _, row = xprobe("measure", tmp_path / "c.jsonl").stdout.splitlines()[:3]
    assert heading.split()[1:4] == ["count", "cut", "short"]
    assert row.split()[:3] == ["f", "37", "37"]
