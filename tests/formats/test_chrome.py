"""Tests importing Chrome's trace JSON, both valid and as PyTorch and crashes leave it."""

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


@pytest.mark.parametrize(
    ("form", "encoding"),
    [
        *((form, "utf-8") for form in FORMS),
        ("object", "utf-16"),
        *(
            pytest.param(form, "utf-16", marks=pytest.mark.slow)
            for form in FORMS
            if form != "object"
        ),
    ],
)
def test_forms_keep_every_nanosecond(form, encoding):
    result = measure_bytes(FORMS[form].encode(encoding))
    assert {name: tuple(row["slowest"][0].values()) for name, row in by_name(result).items()} == {
        "a": (1, 1, 1712195495505583001, 253),
        "b": (1, 0, 1712195495505590500, 2000),
    }
    assert result["capture"]["complete"] is (form != "cut in mid-event")


@pytest.mark.parametrize("form", ["object", "bare array"])
def test_utf_16_with_no_byte_order_mark_is_refused(form):
    with pytest.raises(XprobeError, match="no byte order mark"):
        measure_bytes(FORMS[form].encode("utf-16-le"))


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
    return json.dumps([{"pid": 1, "tid": 1} | event for event in events]).encode()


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
        (row["kind"], name): row["latency_ns"]["total"] for name, row in by_name(result).items()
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
    assert {row["pid"]: row["latency_ns"]["total"] for row in result["measurements"]} == {
        50: 2000,
        60: 3000,
    }
    warning(result, "ZERO_TIMESTAMPS")


@pytest.mark.parametrize("form", ["object", "bare array", "trailing comma"])
def test_joined_traces_are_all_read(form):
    result = measure_bytes((FORMS[form] + "\n" + FORMS["object"] + FORMS[form]).encode())
    assert counts(result) == {"a": (3, 0, 0), "b": (3, 0, 0)}


@pytest.mark.parametrize("form", ["object", "bare array"])
def test_nothing_after_a_trace_is_dropped_unreported(form):
    with pytest.raises(XprobeError, match="line 3: it follows the end"):
        measure_bytes(f"{FORMS[form]}\n{FIRST}".encode())


def test_skipping_resumes_whatever_key_comes_first():
    good = '{"tts": 1, "ph": "X", "name": "a", "ts": 1, "dur": 1}'
    data = f'[{good}, {{"tts": oops}}, {good}, {good}]'.encode()
    with opened(data, on_bad_line=lambda error: None) as capture:
        assert (counts(ask(capture)), capture.skipped_lines) == ({"a": (3, 0, 0)}, 1)


def test_events_of_an_unknown_phase_are_counted():
    known = {"ph": "X", "ts": 1, "dur": 1, "name": "a"}
    data = trace(known, known | {"ph": "?"}, known | {"ph": None}, known | {"ph": "C"})
    assert "2 records" in warning(measure_bytes(data), "UNKNOWN_RECORDS")["message"]


def test_a_lost_end_does_not_take_another_name():
    ends = [("B", 0, "outer"), ("B", 1, "lost"), ("E", 9, "outer")]
    result = measure_bytes(trace(*({"ph": ph, "ts": ts, "name": name} for ph, ts, name in ends)))
    assert counts(result) == {"outer": (1, 0, 0), "lost": (0, 1, 0)}


def test_thread_zero_nests_and_async_spans_do_not():
    events = [
        {"ph": "X", "ts": 1, "dur": 9, "name": "outer"},
        {"ph": "b", "ts": 2, "name": "fetch", "id": 1},
        {"ph": "X", "ts": 3, "dur": 1, "name": "inner"},
        {"ph": "e", "ts": 8, "name": "fetch", "id": 1},
    ]
    result = measure_bytes(
        trace(*(event | {"tid": 0} for event in events)), tree=True, by=("depth",)
    )
    for rows in (result["tree"], result["measurements"]):
        assert {row["name"]: row["depth"] for row in rows} == {
            "outer": 0,
            "inner": 1,
            "fetch": 0,
        }


def test_ids_that_two_processes_share_are_separated_by_device_or_not_at_all():
    def launch(pid, device, id, delay):
        call = {"ph": "X", "cat": "cuda_runtime", "name": "launch", "pid": pid, "ts": id, "dur": 1}
        call["args"] = {"correlation": id}
        return call, call | {"cat": "kernel", "name": "k", "pid": device, "ts": id + delay}

    shared, pair = (
        [*launch(50, 0, 1, 2), *launch(60, 1, 1, 30)],
        ("cuda:api:*", "cuda:kernel_start"),
    )
    result = measure_bytes(trace(*shared, *launch(50, 0, 2, 2)), between=pair, by=("pid",))
    totals = {row["pid"]: row["latency_ns"]["total"] for row in result["measurements"]}
    assert totals == {50: 4000, 60: 0, 0: 0}
    warning(result, "UNKNOWN_OWNER")
