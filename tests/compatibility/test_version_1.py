"""A real capture of format version 1, and its result. Neither may ever be changed."""

import gzip
import json
from collections import Counter
from pathlib import Path

from support import measure, xprobe

CAPTURE = Path(__file__).with_name("version-1.jsonl.gz")


def holds(now, then):
    """Fields may be added."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_it_measures_as_it_did():
    then = json.loads(CAPTURE.with_name("version-1.measure.json").read_text())
    now = measure(CAPTURE, "--by", "rank", "--slowest", 1)
    assert holds(now, then), now


def test_it_is_read_whole():
    def kinds(text):
        return Counter(json.loads(line)["kind"] for line in text.splitlines())

    result = xprobe("check", "--json", CAPTURE).result()
    assert "UNKNOWN_RECORDS" not in {each["code"] for each in result["warnings"]}
    read = kinds(xprobe("export", CAPTURE, "--format", "jsonl", "-o", "-").stdout)
    written = kinds(gzip.decompress(CAPTURE.read_bytes()))
    # Of the records about one process or thread, the last holds.
    assert (read.keys(), (written - read).keys() - {"process", "thread"}) == (written.keys(), set())


def test_it_is_explained():
    for each in xprobe("explain", "--json", CAPTURE).result()["measurements"]:
        assert sum(each["typical_ns"].values()) == each["latency_ns"]["p50"]
        assert each["slowest"][0]["cause"] != "unknown"
