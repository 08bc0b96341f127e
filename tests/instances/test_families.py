"""What the sessions of several processes say about values, taken together."""

import pytest

from xprobe.collectors import Session
from xprobe.common_notices import Tally, ValueMissing
from xprobe.errors import XprobeError
from xprobe.events import Probe
from xprobe.recording.missing_values import require_values
from xprobe.recording.processes.merging import ClosedSessions, merge_probes, merge_warnings
from xprobe.selectors import Query, parse_selector
from xprobe.values import parse_value

SELECTOR, VALUE = "python:app:handle", parse_value("user=user")
QUERY = Query((parse_selector(SELECTOR),), values=(VALUE,))


class Reporting(Session):
    def __init__(self, *warnings, **probe):
        self._warnings = warnings
        self._probe = Probe(kind="python", name="handle", selectors=[SELECTOR], **probe)

    def warnings(self):
        return self._warnings

    def probes(self):
        return [self._probe]

    def drain(self, sink):
        return False


def lacking(reason):
    return Reporting(ValueMissing.of(SELECTOR, VALUE, reason), symbols=["app:handle"])


def test_a_value_that_one_process_has_is_no_error():
    sessions = [
        lacking("No."),
        lacking("None."),
        Reporting(symbols=["app:handle"], values=["user"]),
    ]
    (warning,) = merge_warnings(sessions, {})
    require_values(QUERY, [warning], merge_probes(sessions))
    assert warning.message == f"In some processes, user cannot be read from {SELECTOR}. No."


def test_a_process_that_has_not_loaded_the_function_does_not_excuse_a_wrong_name():
    sessions = [lacking("Did you mean users?"), Reporting(values=["user"])]
    with pytest.raises(XprobeError, match="Did you mean users"):
        require_values(QUERY, merge_warnings(sessions, {}), merge_probes(sessions))


def test_the_counts_of_all_processes_are_added_up():
    def cut(count):
        return Reporting(Tally.of("VALUE_CUT", "In {}, user was cut.", "call", count))

    closed = None
    for _ in range(37):
        closed = ClosedSessions([closed, cut(1)] if closed else [cut(1)], {})
    (warning,) = merge_warnings([closed, cut(600), cut(600)], {})
    assert warning.model_dump(exclude_none=True) == {
        "code": "VALUE_CUT",
        "message": "In 1,237 calls, user was cut.",
    }
