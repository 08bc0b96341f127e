import pytest

from captures import HEADER, event, faults, jsonl, span, spans, whole
from support import xprobe


def call(at, id, name="launch", length=5, **fields):
    return span(at, length, name, kind="gpu_api", correlation_id=id, span_id=at, **fields)


def kernel(at, id, name="k", **fields):
    return span(at, 5, name, kind="kernel", tid=0, correlation_id=id, span_id=at, **fields)


def retired(at, id):
    return event("instant", at, kind="rocm.retired", correlation_id=id)


GOOD = [*call(100, 10), *kernel(110, 10, device=0), *call(200, 20), *kernel(210, 20)]
DECLARED = {"start_ns": 50, "devices": [0]}
BROKEN = {
    "END_BEFORE_BEGIN": span(300, -1, span_id=1),
    "DUPLICATE_SPAN_ID": [*span(300, 1, span_id=1), *span(310, 1, span_id=1)],
    "OUTSIDE_RECORDING": [event("instant", 49)],
    "WORK_WITHOUT_API_CALL": kernel(150, 15),
    "REPEATED_CORRELATION_ID": call(150, 10),
    "KERNEL_WITHOUT_SYMBOL": kernel(150, 10, ""),
    "BAD_RETIREMENT": [retired(112, 10)],
    "BAD_ADDRESS_RANGE": span(300, 1, kind="page_migration", span_id=1, attrs={"bytes": -4096}),
    "UNKNOWN_DEVICE": kernel(150, 10, device=3),
    "EVENTS_DROPPED": [{"kind": "loss", "collector": "ebpf", "count": 1}],
    "INVALID_LINE": [event("begin", "300")],
}


@pytest.mark.parametrize("code", BROKEN)
def test_each_fault_is_found_alone(code):
    assert faults(whole(GOOD + BROKEN[code], **DECLARED)) == {code: 1}


def test_what_is_normal_is_no_fault():
    edges = [*kernel(60, 3), *kernel(400, 30), event("end", 55, span_id=7), event("begin", 500)]
    nested = call(101, 10, "driver", length=2)
    assert faults(whole([*GOOD, *edges, *nested, retired(120, 10)], **DECLARED)) == {}
    assert faults(jsonl(HEADER, *GOOD)[:-5]) == {}


def test_a_removed_line_shows_against_the_footer():
    assert faults(jsonl(HEADER, *spans(1), {"kind": "footer", "events": 3})) == {
        "EVENT_COUNT_MISMATCH": 1
    }


def test_every_line_is_checked_and_the_status_is_5(capture):
    events = spans(*[1] * 3000)
    capture.write_bytes(whole(events))
    assert xprobe("check", "--json", capture).result()["faults"] == []
    events[4000]["pid"] = 1.0
    capture.write_bytes(whole(events))
    outcome = xprobe("check", "--json", capture)
    outcome.error("INVALID_CAPTURE", 5)
    assert "line 4002: the field pid" in outcome.json["faults"][0]["examples"][0]
    assert "line 4002" in xprobe("check", capture).stdout
