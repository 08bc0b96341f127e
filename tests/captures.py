"""Captures written by hand, and measured in this process."""

import json
import tempfile

from xprobe.analysis.measure import Question, measure
from xprobe.capture.reader import read_captures
from xprobe.selectors import Query, parse_selector

HEADER = {"kind": "header", "schema_version": 1}
FOOTER = {"kind": "footer"}


def event(phase, ts_ns, name="work", **fields):
    return {
        "kind": "span",
        "phase": phase,
        "ts_ns": ts_ns,
        "pid": 1,
        "tid": 1,
        "name": name,
    } | fields


def mark(name, ts_ns, **fields):
    return event("instant", ts_ns, name, kind="mark", **fields)


def span(start, length, name="work", **fields):
    return [event("begin", start, name, **fields), event("end", start + length, name, **fields)]


def spans(*lengths):
    return [each for at, n in enumerate(lengths) for each in span(1000 * at, n, span_id=at)]


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def whole(events, **header):
    return jsonl(HEADER | header, *events, FOOTER)


def measure_bytes(data, *selectors, between=None, **question):
    query = Query.between(*between) if between else Query(tuple(map(parse_selector, selectors)))
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        with read_captures([file.name]) as capture:
            return json.loads(measure(capture, Question(query=query, **question)).document())
