"""Captures written by hand, and measured in this process."""

import json
import tempfile
from contextlib import ExitStack, contextmanager

from xprobe.analysis.check import BadLines, check
from xprobe.analysis.measure.measure import Question, measure
from xprobe.capture.reading.reader import read_captures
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


@contextmanager
def opened(*files, on_bad_line=None):
    """Reads files, each given by its path or its bytes."""
    with ExitStack() as stack:
        paths = []
        for file in files:
            if isinstance(file, bytes):
                temporary = stack.enter_context(tempfile.NamedTemporaryFile(buffering=0))
                temporary.write(file)
                file = temporary.name
            paths.append(str(file))
        yield stack.enter_context(read_captures(paths, on_bad_line))


def ask(capture, *selectors, between=None, **question):
    query = Query.between(*between) if between else Query(tuple(map(parse_selector, selectors)))
    return json.loads(measure(capture, Question(query=query, **question)).document())


def measure_bytes(data, *selectors, **question):
    with opened(*(data if isinstance(data, list) else [data])) as capture:
        return ask(capture, *selectors, **question)


def faults(*files):
    bad_lines = BadLines()
    with opened(*files, on_bad_line=bad_lines) as capture:
        return {fault.code: fault.count for fault in check(capture, bad_lines)[0].faults}
