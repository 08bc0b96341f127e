"""Tests that a time of 0 means unmeasured, unless the trace's clock starts there."""

import json

import duckdb
import pytest

from xprobe.capture.importers import registry
from xprobe.capture.importers.protocol import Importer
from xprobe.events import Event

from captures import jsonl, measure_bytes, span
from support import by_name, counts, warning

UPTIME_US = 7_200_000_000


def trace(*events):
    keys = ("ph", "name", "ts", "dur")
    return json.dumps([dict(zip(keys, event, strict=False)) for event in events]).encode()


def totals(result):
    return {name: row["latency_ns"]["total"] for name, row in by_name(result).items()}


@pytest.mark.parametrize("now", [UPTIME_US, 1_700_000_000_000_000])
def test_unmeasured_host_events_are_left_out(now):
    broken = [(0, 0), (0, 3), (0, now + 50), (now + 60, -now - 60)]
    calls = [("X", "op", *times) for times in [(now, 7), (now + 20, 7), *broken]]
    result = measure_bytes(trace(*calls, ("i", "tick", 0), ("M", "process_name", 0)))
    assert (counts(result), totals(result)) == ({"op": (2, 0, 0)}, {"op": 14_000})
    assert result["instants"] == []
    assert "5 records" in warning(result, "ZERO_TIMESTAMPS")["message"]


def test_an_unmeasured_end_does_not_shift_the_other_pairs():
    now = UPTIME_US
    inner = [("B", "a", 0), ("E", None, now + 2), ("B", "b", now + 3), ("E", None, 0)]
    result = measure_bytes(trace(("B", "outer", now), *inner, ("E", None, now + 9)))
    assert counts(result) == {"outer": (1, 0, 0), "a": (0, 0, 1), "b": (0, 1, 0)}
    assert totals(result)["outer"] == 9000


def test_a_trace_that_counts_from_its_start_keeps_its_first_event():
    result = measure_bytes(trace(("X", "main", 0, 5_000_000), ("X", "late", 4_000_000, 1)))
    assert totals(result) == {"main": 5 * 10**9, "late": 1000}
    assert "ZERO_TIMESTAMPS" not in {notice["code"] for notice in result["warnings"]}


@pytest.mark.parametrize(("now", "count"), [(UPTIME_US * 1000, 1), (500, 2)])
@pytest.mark.parametrize("form", ["parquet", "plug-in"])
def test_other_tools_events(form, now, count, tmp_path, monkeypatch):
    events = [*span(0, 0, span_id=1), *span(now, 40, span_id=2)]

    class Made(Importer):
        def recognises(self, path):
            return True

        def records(self, path):
            return [Event(**fields) for fields in events]

    class Entry:
        name, load = "made", lambda: Made

    (path := tmp_path / "trace").write_bytes(b"?")
    if form == "parquet":
        (lines := tmp_path / "lines.json").write_bytes(jsonl(*events))
        duckdb.connect().read_json(str(lines)).write_parquet(str(path))
    else:
        monkeypatch.setattr(registry, "entry_points", lambda group: [Entry])
    result = measure_bytes(path)
    assert counts(result) == {"work": (count, 0, 0)}
    assert ("ZERO_TIMESTAMPS" in {notice["code"] for notice in result["warnings"]}) == (count == 1)
