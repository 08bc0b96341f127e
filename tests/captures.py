"""Helps tests to write captures by hand, and to measure them in this process."""

import json
import tempfile
from contextlib import ExitStack, contextmanager

import pytest
from hypothesis import given, settings

from xprobe.analysis.check import BadLines, check
from xprobe.analysis.measure.measure import measure
from xprobe.analysis.measure.question import Question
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
    """Returns the events of spans with these lengths, which begin 1,000 ns apart."""
    return [
        end
        for index, length in enumerate(lengths)
        for end in span(1000 * index, length, span_id=index)
    ]


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def whole(events, **header):
    """Returns a complete capture of some events, with these fields in its header."""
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
    """Measures an open capture, and returns the result as JSON values."""
    query = Query.between(*between) if between else Query(tuple(map(parse_selector, selectors)))
    return json.loads(measure(capture, Question(query=query, **question)).document())


def measure_bytes(data, *selectors, **question):
    """Measures one capture or a list of them, each given by its bytes."""
    with opened(*(data if isinstance(data, list) else [data])) as capture:
        return ask(capture, *selectors, **question)


def faults(*files):
    """Checks some files, and returns the count of each fault by its code."""
    bad_lines = BadLines()
    with opened(*files, on_bad_line=bad_lines) as capture:
        return {fault.code: fault.count for fault in check(capture, bad_lines)[0].faults}


def given_in_tiers(*strategies, examples):
    """Makes a property test like `given`, for one that reads a capture for each example.

    The first tier tries a third of the examples, and `just test-all` tries them all.
    """

    def decorate(check_property):
        @pytest.mark.parametrize(
            "count", [examples // 3 + 1, pytest.param(examples, marks=pytest.mark.slow)]
        )
        def test(count):
            settings(max_examples=count)(given(*strategies)(check_property))()

        return test

    return decorate
