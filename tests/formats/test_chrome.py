import json

import pytest

from xprobe.errors import XprobeError

from captures import ask, measure_bytes, opened
from support import by_name, counts, warning

FIRST = '{"ph": "X", "name": "a", "pid": 1, "tid": 1, "ts": 1712195495505583.001, "dur": 0.253}'
SECOND = '{"ph": "X", "name": "b", "pid": "1", "ts": "1712195495505590.5", "dur": "2"}'
BOTH = f"{FIRST},\n{SECOND}"
FORMS = {
    "object": f'{{"traceEvents": [{BOTH}], "other": [{{"ph": "X"}}]}}',
    "bare array": f"[{BOTH}]",
    "empty first event": f"[{{}},\n{BOTH}]",
    "trailing comma": f'{{"traceEvents": [{BOTH},]}}',
    "no closing bracket": f"[{BOTH},\n",
    "cut in mid-event": f'{{"traceEvents": [{BOTH}, {FIRST[:40]}',
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_forms_keep_every_nanosecond(form, encoding):
    result = measure_bytes(FORMS[form].encode(encoding))
    assert {name: tuple(each["slowest"][0].values()) for name, each in by_name(result).items()} == {
        "a": (1, 1, 1712195495505583001, 253),
        "b": (1, 0, 1712195495505590500, 2000),
    }
    assert result["capture"]["complete"] is (form != "cut in mid-event")


@pytest.mark.parametrize("comma", ["", ","])
def test_metadata_may_follow_the_events(comma):
    metadata = '"baseTimeNanoseconds": 1000, "distributedInfo": {"rank": 3}'
    result = measure_bytes(
        f'{{"traceEvents": [{FIRST}{comma}], {metadata}}}'.encode(), by=("rank",)
    )
    (found,) = result["measurements"]
    assert (found["rank"], found["slowest"][0]["start_ns"]) == (3, 1712195495505584001)


def test_names_that_pytorch_did_not_escape():
    names = [b'say "hi", \\q', b"caf\xe9"]
    events = b",\n".join(FIRST.encode().replace(b'"a"', b'"%s"' % name) for name in names * 2)
    result = measure_bytes(
        b'{"traceEvents": [%s, %s\n]}' % (events, FIRST.encode().replace(b'"a"', b'"""'))
    )
    assert counts(result) == {'say "hi", \\q': (2, 0, 0), "caf\\xe9": (2, 0, 0), '"': (1, 0, 0)}
    warning(result, "NAMES_REPAIRED")


@pytest.mark.parametrize("bad", ['{"ph": "X", "ts": "soon"}', '{"ph": "X", "dur": 1}'])
def test_a_bad_event_is_named_or_skipped(bad):
    data = f"[{FIRST},\n{bad},\n{SECOND}]".encode()
    with pytest.raises(XprobeError, match="line 2: the field ts"):
        measure_bytes(data)
    with opened(data, on_bad_line=lambda error: None) as capture:
        result = ask(capture)
    assert (set(counts(result)), result["capture"]["skipped_lines"]) == ({"a", "b"}, 1)


def trace(*events):
    return json.dumps([{"pid": 1, "tid": 1} | each for each in events]).encode()


def test_begins_and_ends():
    result = measure_bytes(
        trace(
            {"ph": "E", "ts": 0, "name": "stray"},
            {"ph": "B", "ts": 1, "name": "outer"},
            {"ph": "B", "ts": 2, "name": "inner"},
            {"ph": "E", "ts": 4},
            {"ph": "E", "ts": 9},
            {"ph": "b", "ts": 1, "name": "fetch", "id": "0x1"},
            {"ph": "b", "ts": 2, "name": "fetch", "id": "0x2"},
            {"ph": "e", "ts": 30, "name": "fetch", "id": "0x1", "tid": 2},
            {"ph": "X", "ts": 5, "name": "v8", "cat": "runtime", "dur": 1},
            {"ph": "C", "ts": 5, "name": "counter"},
        )
    )
    totals = {
        (each["kind"], name): each["latency_ns"]["total"] for name, each in by_name(result).items()
    }
    assert totals == {
        ("span", name): us * 1000
        for name, us in {"fetch": 29, "outer": 8, "inner": 2, "v8": 1, "stray": 0}.items()
    }
    assert (counts(result)["stray"], counts(result)["fetch"]) == ((0, 0, 1), (1, 1, 0))


def test_gpu_work_belongs_to_the_process_that_launched_it():
    def call(pid, id):
        return {
            "ph": "X",
            "cat": "cuda_runtime",
            "name": "launch",
            "pid": pid,
            "ts": 10,
            "dur": 1,
            "args": {"correlation": id},
        }

    def kernel(id, ts):
        return call(0, id) | {"cat": "kernel", "name": "k", "tid": "stream 7", "ts": ts}

    data = trace(call(50, 1), call(60, 2), kernel(1, 12), kernel(2, 13), kernel(2, 0))
    result = measure_bytes(data, between=("cuda:api:*", "cuda:kernel_start:stream=7"), by=("pid",))
    assert {each["pid"]: each["latency_ns"]["total"] for each in result["measurements"]} == {
        50: 2000,
        60: 3000,
    }
    warning(result, "ZERO_TIMESTAMPS")
