"""Records targets/python_values.py, and picks the values out of the capture."""

import json
import re

from support import TARGETS, events, records, script, xprobe

PROGRAM = TARGETS / "python_values.py"


def asking_for(**expressions):
    """Returns the `--value` arguments for these expressions."""
    return [word for pair in expressions.items() for word in ("--value", "=".join(pair))]


def traced(python, capture, options, lines):
    """Records the program from its start while it evaluates lines, and returns its answers."""
    arguments = ["trace", "-o", capture, *options, "--", python, PROGRAM]
    outcome = xprobe(*arguments, input=script(*lines))
    assert outcome.status == 0, outcome.stderr
    ready, *answers, done = outcome.stdout.splitlines()
    assert (ready, done) == ("ready", "done 0"), outcome.stderr
    return [*map(json.loads, answers)]


def values_in(capture, phase="begin", **fields):
    """Returns the values of each event. An identity loses its address, as in `<Plain>`."""
    found = [each.get("attrs", {}).get("values") for each in events(capture, phase=phase, **fields)]
    return json.loads(re.sub(r" at 0x[0-9a-f]+>", ">", json.dumps(found)))


def messages(capture, code):
    """Returns the messages of the warnings with a code in a capture's footer."""
    notices = records(capture)[-1]["warnings"]
    return [notice["message"] for notice in notices if notice["code"] == code]


def assert_cases(found, cases):
    """Compares the values of each call with those that are expected. Any other must be null."""
    for values, (source, expected) in zip(found, cases.items(), strict=True):
        read = {name: value for name, value in values.items() if value is not None}
        # As JSON, 1 differs from 1.0 and from true.
        assert json.dumps(read, sort_keys=True) == json.dumps(expected, sort_keys=True), source
