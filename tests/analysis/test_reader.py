"""Tests reading Event JSONL: its encodings, its damaged forms and its limits."""

import gzip
import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from xprobe.capture.importers import Importer, registry
from xprobe.capture.reading.records import LONGEST_LINE
from xprobe.errors import XprobeError
from xprobe.events import Event

from captures import FOOTER, HEADER, ask, event, jsonl, measure_bytes, opened, span, spans, whole
from support import counts, warning

CLEAN = whole(spans(3, 1, 4, 1, 5))
INT64, UINT64 = st.integers(-(2**63), 2**63 - 1), st.integers(0, 2**64 - 1)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | INT64
    | st.text()
    | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
EVENTS = st.fixed_dictionaries(
    {
        "kind": st.text(),
        "phase": st.sampled_from(["begin", "end", "instant"]),
        "name": st.text(),
        **dict.fromkeys(("ts_ns", "pid", "tid"), INT64),
    },
    optional={
        **dict.fromkeys(("span_id", "correlation_id", "stream"), st.none() | UINT64),
        **dict.fromkeys(("seq", "device", "probe"), INT64),
        "clock": st.text(),
        "attrs": st.dictionaries(st.text(), JSON, max_size=3),
        "added_later": JSON,
    },
)


@settings(max_examples=25)
@given(st.lists(EVENTS, min_size=1, max_size=8))
def test_the_bulk_reader_agrees_with_the_model(records):
    with opened(jsonl(*records)) as capture:
        query = f"SELECT {', '.join(Event.model_fields)} FROM event_rows ORDER BY line"
        rows = capture.database.execute(query).fetchall()
    read = [dict(zip(Event.model_fields, row, strict=True)) for row in rows]
    assert [row | {"attrs": json.loads(row["attrs"] or "null")} for row in read] == [
        Event.model_validate(record).model_dump() for record in records
    ]


VARIANTS = {
    "BOM": b"\xef\xbb\xbf" + CLEAN,
    "UTF-16": CLEAN.decode().encode("utf-16"),
    "UTF-16, big-endian": f"\ufeff{CLEAN.decode()}".encode("utf-16-be"),
    "UTF-32": CLEAN.decode().encode("utf-32"),
    "UTF-32, big-endian": f"\ufeff{CLEAN.decode()}".encode("utf-32-be"),
    "UTF-16 with CRLF, in gzip": gzip.compress(
        CLEAN.decode().replace("\n", "\r\n").encode("utf-16")
    ),
    "CRLF": CLEAN.replace(b"\n", b"\r\n"),
    "blank lines": b"\n" + CLEAN.replace(b"\n", b"\n \n\n"),
    "no last newline": CLEAN.rstrip(),
    "reversed": b"".join(reversed(CLEAN.splitlines(keepends=True))),
    "gzip": gzip.compress(CLEAN[:100]) + gzip.compress(CLEAN[100:]),
    "zstd": zstandard.compress(CLEAN[:100]) + zstandard.compress(CLEAN[100:]),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_same_result_as_the_clean_file(variant):
    assert measure_bytes(VARIANTS[variant]) == measure_bytes(CLEAN)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_wide_text_with_no_byte_order_mark_is_refused_with_its_cause(encoding):
    with pytest.raises(XprobeError, match=r"not UTF-8.*no byte order mark") as raised:
        measure_bytes(CLEAN.decode().encode(encoding))
    assert raised.value.code == "INVALID_CAPTURE"
    assert "iconv -f UTF-16LE -t UTF-8" in raised.value.hints[0]
    assert encoding.upper().replace("-LE", "LE").replace("-BE", "BE") in raised.value.hints[0]


def test_neither_compression_nor_skip_invalid_hides_a_missing_byte_order_mark():
    data = gzip.compress(CLEAN.decode().encode("utf-16-le"))
    with (
        pytest.raises(XprobeError, match="no byte order mark"),
        opened(data, on_bad_line=lambda error: None),
    ):
        pass


def test_zeros_that_a_crash_left_are_a_cut_and_not_an_encoding():
    result = measure_bytes(jsonl(HEADER, *spans(1, 2))[:-9] + bytes(4096))
    assert (counts(result), result["capture"]["complete"]) == ({"work": (1, 1, 0)}, False)
    warning(result, "CAPTURE_TRUNCATED")


@pytest.mark.parametrize("written", [0, 1, 2])
def test_zeros_from_the_first_line_on_are_not_an_encoding(written):
    with pytest.raises(XprobeError, match="holds no whole line"):
        measure_bytes(CLEAN[:written] + bytes(4096))


def test_a_plug_ins_binary_format_may_begin_like_wide_text(monkeypatch):
    data = b"[\0\1\0\xff\xd8"

    class Binary(Importer):
        def recognises(self, path):
            return Path(path).read_bytes() == data

        def records(self, path):
            return [Event(**fields) for fields in spans(7)]

    entry = SimpleNamespace(name="binary", load=lambda: Binary)
    monkeypatch.setattr(registry, "entry_points", lambda group: [entry])
    assert counts(measure_bytes(data)) == {"work": (1, 0, 0)}


def test_ids_are_scoped_to_their_header():
    result = measure_bytes(CLEAN + CLEAN)
    assert (counts(result), result["warnings"]) == ({"work": (10, 0, 0)}, [])


def test_a_cut_last_line_is_left_out_with_a_warning():
    result = measure_bytes(jsonl(HEADER, *spans(1, 2))[:-9])
    assert (counts(result), result["capture"]["complete"]) == ({"work": (1, 1, 0)}, False)
    warning(result, "CAPTURE_TRUNCATED")


def test_bare_events_are_read_and_reported_as_not_complete():
    result = measure_bytes(jsonl(*spans(1)))
    assert result["capture"] == {"events": 2, "dropped": 0, "complete": False}
    assert "no header and no footer" in warning(result, "CAPTURE_INCOMPLETE")["message"]


def test_records_far_into_a_large_file_are_found():
    losses = [{"kind": "loss", "collector": "ebpf", "count": 3}]
    events = [record for _ in range(5) for record in spans(*[1] * 700) + losses]
    assert measure_bytes(jsonl(HEADER, *events))["capture"]["dropped"] == 15


@pytest.mark.parametrize("extra", [{}, {"pid": "not a number"}])
def test_unknown_records_are_counted(extra):
    result = measure_bytes(whole([*spans(1), {"kind": "weather"} | extra]))
    assert counts(result) == {"work": (1, 0, 0)}
    assert "1 record" in warning(result, "UNKNOWN_RECORDS")["message"]


BAD_LINES = {
    "ts_ns": jsonl(event("begin", "soon")),
    "phase": jsonl(event("middle", 1)),
    "span_id": jsonl(event("begin", 1, span_id=-1)),
    "tid": jsonl({key: value for key, value in event("end", 1).items() if key != "tid"}),
    "not JSON": b"Segmentation fault\n",
    "not a JSON object": b"[1]\n",
}


@pytest.mark.parametrize("padding", [1, 3000])
@pytest.mark.parametrize("fault", BAD_LINES)
def test_a_bad_line_is_named(fault, padding):
    before = jsonl(HEADER, *spans(*[1] * padding))
    with pytest.raises(XprobeError) as raised:
        measure_bytes(before + BAD_LINES[fault] + jsonl(FOOTER))
    assert raised.value.code == "INVALID_CAPTURE"
    assert f"line {2 * padding + 2}: " in raised.value.message
    assert fault in raised.value.message


def test_fractional_timestamps_are_refused_not_rounded():
    with pytest.raises(XprobeError, match="ts_ns"):
        measure_bytes(whole([event("begin", 1.25), event("end", 1.75)]))


def test_a_newer_version_is_refused_by_name():
    with pytest.raises(XprobeError, match="schema_version 2"):
        measure_bytes(jsonl({"kind": "header", "schema_version": 2}, event("future", "x")))


def test_skip_invalid_counts_and_goes_on():
    with opened(b"".join(BAD_LINES.values()) + CLEAN, on_bad_line=lambda error: None) as capture:
        result = ask(capture)
    assert result["measurements"] == measure_bytes(CLEAN)["measurements"]
    assert result["capture"]["skipped_lines"] == len(BAD_LINES)
    warning(result, "INVALID_LINES_SKIPPED")


@pytest.mark.parametrize("depth", [300, 500_000])
def test_nesting_has_a_limit(depth):
    deep = jsonl(event("begin", 1, attrs={"a": "?"})).replace(b'"?"', b"[" * depth + b"]" * depth)
    with pytest.raises(XprobeError, match="line 4002: it is nested deeper than the limit of 200"):
        measure_bytes(jsonl(HEADER, *spans(*[1] * 2000)) + deep + jsonl(FOOTER))


@pytest.mark.parametrize("excess", [1 << 17, pytest.param(1 << 26, marks=pytest.mark.slow)])
def test_line_length_has_a_limit(excess):
    with pytest.raises(XprobeError, match="line 2: it is longer than the limit of 16 MiB"):
        measure_bytes(whole([event("begin", 1, "n" * (LONGEST_LINE + excess))]))


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        (b"", "xprobe trace"),
        (gzip.compress(b"\n"), "xprobe trace"),
        (b"NVIDIA Tegra Profiler Report 2026@1.", "nsys export --type sqlite"),
        (b"name,duration\nread,5\n", "xprobe reads its own JSONL"),
        (b"SQLite format 3\0" + bytes(4080), "export it again"),
        (b"PAR1 and no more", "export it again"),
    ],
    ids=["empty", "empty gzip", "nsys-rep", "csv", "damaged sqlite", "damaged parquet"],
)
def test_what_is_no_capture_gets_advice(data, advice):
    with pytest.raises(XprobeError) as raised:
        measure_bytes(data)
    assert raised.value.code == "INVALID_CAPTURE"
    assert advice in " ".join(raised.value.hints)


def test_a_directory_gets_advice(tmp_path):
    with pytest.raises(XprobeError, match="holds no capture"):
        measure_bytes(tmp_path)


def test_a_field_on_one_line_of_many_is_not_lost():
    events = spans(*[1] * 60_000)
    events[70_301]["device"] = 3
    with opened(whole(events)) as capture:
        assert capture.database.execute("SELECT sum(device) FROM event_rows").fetchall() == [(3,)]


def test_a_file_with_no_valid_line_has_nothing_to_measure():
    with opened(b"oops\n", on_bad_line=lambda error: None) as capture:
        with pytest.raises(XprobeError, match="no latency to measure"):
            ask(capture)
        assert capture.skipped_lines == 1


def test_over_a_thousand_captures_joined():
    assert counts(measure_bytes(whole(spans(1)) * 1237)) == {"work": (1237, 0, 0)}


def test_times_too_far_apart_to_subtract():
    window = {"start_ns": -(2**63), "duration_ns": 1, "period_ns": 1, "repeat": 0}
    kernel = span(1, 1, kind="kernel", device=0)
    with pytest.raises(XprobeError, match="too large to compute with"):
        measure_bytes(whole(kernel, windows=[window]))


@pytest.mark.parametrize(
    ("record", "field"),
    [
        ({"kind": "thread", "tid": 2**63}, "tid"),
        ({"kind": "loss", "count": 1, "ts_ns": -(2**64)}, "ts_ns"),
        ({"kind": "header", "min_duration_ns": 10**400}, "min_duration_ns"),
        ({"kind": "footer", "clock_error_ns": 10**400}, "clock_error_ns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_number_beyond_64_bits_is_named(record, field):
    with pytest.raises(XprobeError, match=f"line 1: the field {field} is not valid"):
        measure_bytes(jsonl(record, *spans(1)))


def test_dropped_events_get_only_remedies_that_can_help():
    def remedies(**header):
        loss = {"kind": "loss", "collector": "ebpf", "count": 1}
        result = measure_bytes(jsonl(HEADER | header, *spans(5), loss), "span:work")
        return set(re.findall(r"--[\w-]+", warning(result, "EVENTS_DROPPED")["message"]))

    assert remedies(selectors=["span:*"]) == {"--min-duration", "--buffer-size"}
    assert remedies(selectors=["span:*"], min_duration_ns=1) == {"--buffer-size"}
    assert remedies(selectors=["cpu:sample"]) == {"--frequency", "--buffer-size"}
    assert remedies(imported_from="rocm") == set()
