"""Splits other profilers' traces by their events' arguments, against counts from the files."""

import gzip
import json
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from support import xprobe

CAPTURES = Path(__file__).parents[3] / "shared/captures"
real_traces = pytest.mark.skipif(
    not CAPTURES.is_dir(), reason=f"there are no real traces in {CAPTURES}"
)


def counts(*arguments, rows="measurements"):
    """Runs `measure`, and returns the counts by the JSON of the one value that splits the rows."""
    outcome = xprobe("measure", *arguments, "--json")
    assert outcome.status == 0, outcome.stderr
    found = Counter()
    for row in json.loads(outcome.stdout)[rows]:
        (value,) = row["values"].values()
        found[json.dumps(value)] += row["count"]
    return found


@real_traces
@pytest.mark.parametrize(
    ("flags", "field", "name", "key"),
    [
        (
            ["span:aten::mm", "--value", 'dims=attrs["Input Dims"]', "--by", "dims"],
            "name",
            "aten::mm",
            "Input Dims",
        ),
        (["span:aten::addmm", "--by", 'attrs["Input Dims"]'], "name", "aten::addmm", "Input Dims"),
        (["cuda:kernel", "--by", "attrs.grid"], "cat", "kernel", "grid"),
        (["cuda:memcpy", "--by", "attrs.bytes"], "cat", "gpu_memcpy", "bytes"),
    ],
)
def test_a_pytorch_trace_splits_by_its_arguments(flags, field, name, key):
    path = CAPTURES / "kineto/ranks/rank-0.json.gz"
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    expected = Counter(json.dumps(one["args"][key]) for one in events if one.get(field) == name)
    assert len(expected) > 5
    assert counts(path, "-e", *flags) == expected


def test_nsight_systems_keeps_nvtx_payloads(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "report.sqlite")) as database:
        database.executescript("""
            CREATE TABLE NVTX_EVENTS
                (start, end, eventType, text, category, uint64Value, doubleValue);
            INSERT INTO NVTX_EVENTS VALUES
                (1, 5, 59, 'batch', 3, -1, NULL), (6, 9, 59, 'batch', 3, -1, NULL),
                (11, 15, 59, 'batch', 4, NULL, 0.5), (16, 19, 59, 'batch', NULL, NULL, 9e999),
                (20, NULL, 34, 'tick', NULL, 0, NULL);""")
    by_payload = path, "--by", "attrs.payload"
    assert counts(*by_payload) == {str(2**64 - 1): 2, "0.5": 1, "null": 1}
    assert counts(*by_payload, rows="instants") == {"0": 1}
    assert counts(*by_payload, "--where", "attrs.category == 4") == {"0.5": 1}
