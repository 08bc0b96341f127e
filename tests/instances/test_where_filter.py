"""The filter that keeps what fails `--where` out of a capture."""

import json
from contextlib import closing

import pytest
from feeding import batch_of, question_of

from xprobe.collectors.batch import XP, BatchBuilder
from xprobe.errors import XprobeError
from xprobe.events import Event
from xprobe.recording.instances.where_filter import WhereFilter

from captures import event, mark, span

VALUES = [
    *(
        None,
        True,
        False,
        0,
        1,
        -1,
        2,
        3,
        1.0,
        2.5,
        -2.5,
        1e300,
        2**63,
        2**64 - 1,
        10**30,
        -(10**40),
    ),
    *("", "1", "2.5", "true", "null", "a", "ab", "b", "é", "😀", "\uffff", 'a"', "a\n", "a "),
    *([], [1], [1, "a"], {"a": 1}),
]
LITERALS = [
    *("null", "true", "0", "1", "-1", "2.5", "-2.5", "0x8000000000000000", "1e300", f"-{10**40}"),
    *('""', '"1"', "a", "ab", "é", "\uffff", "[1]"),
]


def filter_for(*conditions, **bounds):
    return closing(WhereFilter(question_of("span:*", where=list(conditions)).query, **bounds))


def times(*batches):
    return [json.loads(line)["ts_ns"] for batch in batches for line in batch.lines.splitlines()]


@pytest.mark.parametrize("operator", ["==", "!=", "<", "<=", ">", ">=", "~"])
def test_it_agrees_with_the_definition(operator):
    batch = batch_of(mark("m", number, attrs={"x": value}) for number, value in enumerate(VALUES))
    for literal in LITERALS:
        if operator[0] in "<>" and literal in ("null", "true", "[1]"):
            continue
        text = f"attrs.x {operator} {literal}"
        (condition,) = question_of("span:*", where=[text]).query.where
        with filter_for(text) as where:
            passed = [VALUES[number] for number in times(where.apply(batch))]
        assert passed == list(filter(condition.holds, VALUES)), text


def test_both_ends_of_a_span_go_or_stay_whichever_has_the_value_and_comes_first():
    good, bad = {"attrs": {"x": 1}}, {"attrs": {"x": 0}}
    begins = [event("begin", at, span_id=at) | own for at, own in enumerate((good, bad, {}, {}))]
    ends = [event("end", 10 + at, span_id=at) | own for at, own in enumerate((bad, good) * 2)]
    for first, second in ((begins, ends), (ends, begins)):
        with filter_for("attrs.x == 1") as where:
            batches = where.apply(batch_of(first)), where.apply(batch_of(second))
            assert times(*where.release(0, is_last=True)) == []
        assert sorted(times(*batches)) == [0, 3, 10, 13]
        assert sum(batch.counted for batch in batches) == 2


def test_what_lacks_the_value_is_kept_and_not_counted():
    with filter_for("attrs.x == 1") as where:
        passed = where.apply(batch_of([*span(1, 1, span_id=1), event("end", 5, span_id=2)]))
        (last,) = where.release(0, is_last=True)
    assert (times(passed), times(last), passed.counted + last.counted) == ([1, 2], [5], 0)


@pytest.mark.parametrize(("phase", "value"), [("begin", "x=arg0"), ("end", "x=ret")])
def test_one_end_that_has_all_the_values_does_not_wait_for_the_other(phase, value):
    query = question_of("syscall:read", value=[value], where=["x ~ 7"]).query
    batch = batch_of(event(phase, x, span_id=x, attrs={"values": {"x": x}}) for x in range(20))
    with closing(WhereFilter(query)) as where:
        passed = where.apply(batch)
    assert (times(passed), passed.counted) == ([7, 17], 2 if phase == "end" else 0)


@pytest.mark.parametrize(
    "flags", [XP.EVENT_IS_CONTEXT, XP.EVENT_IS_ALSO_CONTEXT | XP.EVENT_IS_COUNTED]
)
def test_context_is_never_dropped(flags):
    builder = BatchBuilder()
    builder.add(Event(**mark("m", 7, attrs={"x": 0})), flags, 0)
    with filter_for("attrs.x == 1") as where:
        passed = where.apply(builder.build())
    assert (times(passed), passed.counted) == ([7], 0)


def test_begins_that_never_end_do_not_pile_up():
    begins = batch_of(event("begin", number, span_id=number) for number in range(1237))
    with filter_for("attrs.x == 1", most_open_bytes=20_000) as where:
        early, (last,) = where.apply(begins), where.release(0, is_last=True)
    assert times(early, last) == list(range(1237))
    assert len(last.lines) < 20_000


def test_a_regular_expression_that_takes_for_ever_is_an_error(monkeypatch):
    monkeypatch.setattr("xprobe.regexes._MOST_CPU_S", 0.05)
    with filter_for(r"attrs.x ~ (\w+)*!") as where, pytest.raises(XprobeError, match="given up"):
        where.apply(batch_of([mark("m", 1, attrs={"x": "a" * 99})]))
