"""`measure FILE --interval` counts each instance once, in the interval in which it ends."""

import json
from collections import Counter

import jsonschema
import pytest
from hypothesis import strategies as st

from xprobe.analysis.measure.intervals.splitting import measure_by_interval
from xprobe.analysis.measure.question import Question
from xprobe.cli.commands.schema import schemas
from xprobe.selectors import Query

from captures import HEADER, given_in_tiers, jsonl, mark, opened, span
from support import codes, warning, xprobe

S = 10**9


def recorded(events, seconds, start_ns=0, **header):
    clocks = [{"monotonic_ns": start_ns, "realtime_ns": 1_700_000_000 * S}]
    footer = {"kind": "footer", "end_ns": start_ns + int(seconds * S)}
    return jsonl(HEADER | {"clock_pairs": clocks} | header, *events, footer)


def timed(*times, **fields):
    """Returns the events of spans, each given by its start and its length in seconds."""
    return [
        end
        for number, (start, length) in enumerate(times)
        for end in span(int(start * S), int(length * S), span_id=number, **fields)
    ]


def lines(*arguments, status=0):
    outcome = xprobe("measure", "--interval", "1s", "--jsonl", *arguments)
    assert outcome.status == status, outcome.stderr
    return [json.loads(line) for line in outcome.stdout.splitlines()]


def counts(results):
    return [sum(row["count"] for row in result["measurements"]) for result in results]


@pytest.fixture
def uneven(capture):
    capture.write_bytes(recorded(timed((0.1, 0.1), (0.3, 0.2), (0.9, 1.5), (3.1, 0.1)), 3.5))
    return capture


def test_each_line_is_a_result_with_its_bounds_and_an_empty_one_says_why(uneven):
    results = lines(uneven, "-e", "span:work")
    known = schemas()
    for name in ("interval", "measure"):
        for result in results:
            jsonschema.Draft202012Validator(known[name]).validate(result)
    assert counts(results) == [2, 0, 1, 1]
    assert results[3]["interval"] == {
        "index": 3,
        "start_ns": 3 * S,
        "end_ns": 3.5 * S,
        "time": "2023-11-14T22:13:23.000000+00:00",
    }
    (zero,) = results[1]["measurements"]
    assert (results[1]["ok"], zero["name"], zero["latency_ns"]["p50"]) == (True, "work", None)
    assert "No span of span:work ended" in warning(results[1], "NO_EVENTS")["message"]
    assert "NO_EVENTS" not in codes(results[0])
    assert results[2]["measurements"][0]["slowest"][0]["latency_ns"] == 1.5 * S


def test_tables_and_one_document(uneven):
    text = xprobe("measure", uneven, "--interval", "2s").stdout
    headings = [line.partition(",")[0] for line in text.splitlines() if "From" in line]
    assert headings == ["From 0 s to 2 s", "From 2 s to 3.5 s"]
    document = xprobe("measure", uneven, "--interval", "2s", "--json").result()
    jsonschema.Draft202012Validator(schemas()["measure"]).validate(document)
    assert counts([document, *document["intervals"]]) == [4, 2, 2]


def test_a_selector_that_matches_nothing_gives_zeros(uneven):
    assert counts(lines(uneven, "-e", "span:other")) == [0] * 4


def test_a_sliver_at_the_end_joins_the_last_interval(capture):
    capture.write_bytes(recorded(timed((1.5, 0.51)), 2.02))
    assert counts(lines(capture)) == [0, 1]


def test_values_instants_and_pairs(capture):
    times = [0.2, 0.4, 1.2, 1.4, 1.6]
    sent = [mark("sent", int(at * S), attrs={"n": n % 2}) for n, at in enumerate(times)]
    capture.write_bytes(recorded([*sent, *(mark("got", int((at + 0.1) * S)) for at in times)], 3))
    split = lines(capture, "-e", "mark:sent", "--by", "attrs.n")
    found = [
        {row["values"]["attrs.n"]: row["count"] for row in one["instants"]} for one in split[:2]
    ]
    assert found == [{0: 1, 1: 1}, {0: 2, 1: 1}]
    assert split[2]["instants"][0]["count"] == 0
    pairs = lines(capture, "--from", "mark:sent", "--to", "mark:got", "--where", "attrs.n == 0")
    assert counts(pairs) == [1, 2, 0]
    assert pairs[2]["measurements"][0]["name"] == pairs[0]["measurements"][0]["name"]


def test_hosts_are_lined_up_by_their_wall_clocks(tmp_path):
    for host, start in (("a", 0), ("b", 500)):
        events = timed((start + 1.2, 0.1))
        (tmp_path / host).write_bytes(recorded(events, 3, start * S, host=host, boot_id=host))
    assert counts(lines(tmp_path / "a", tmp_path / "b")) == [0, 2, 0]


@pytest.mark.parametrize(
    ("limit", "passed", "status"),
    [
        ("p50>1s", [True, True, False, True], 5),
        ("p50>2s", [True] * 4, 0),
        # The last interval is short, and so cannot have too few.
        ("count<2", [True, False, False, True], 5),
    ],
)
def test_limits_apply_to_each_interval(uneven, limit, passed, status):
    results = lines(uneven, "-e", "span:work", "--fail-if", limit, status=status)
    assert [result["ok"] for result in results] == passed


def test_a_limit_that_was_never_applied_does_not_pass(uneven):
    lines(uneven, "-e", "span:work", "-e", "span:other", "--fail-if", "p50>2s", status=1)


@pytest.mark.parametrize(
    "flags",
    [("--interval", "0"), ("--interval", "1us"), ("--tree",), ("-e", "cpu:sample"), ("--by", ",,")],
)
def test_bad_flags_are_an_error_in_json(uneven, flags):
    (line,) = lines(uneven, *flags, status=2)
    assert line["error"]["code"] == "INVALID_USAGE"


@given_in_tiers(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 19))), examples=12)
def test_the_counts_are_those_of_the_ends(quarters):
    events = timed(*((start / 4, length / 4) for start, length in quarters))
    with opened(recorded(events, 10)) as capture:
        whole = measure_by_interval(capture, Question(query=Query()), S)
    expected = Counter((start + length) // 4 for start, length in quarters)
    found = [sum(row.count for row in one.measurements) for one in whole.intervals]
    assert found == [expected[index] for index in range(10)]
