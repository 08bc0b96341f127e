"""An aggregator that splits time counts each instance exactly once, however it arrives."""

from collections import Counter

from feeding import aggregator_for, batch_of, question_of
from hypothesis import given
from hypothesis import strategies as st

from xprobe.recording.instances.aggregator import ALL_INTERVALS

from captures import mark, span


def count_of(aggregates):
    return sum(summary.count for summary in aggregates.summaries)


def messages(aggregates):
    return " ".join(notice.message for notice in aggregates.warnings)


@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 499))), st.randoms())
def test_a_span_counts_where_it_ends(times, random):
    events = [end for at, one in enumerate(times) for end in span(*one, span_id=at)]
    random.shuffle(events)
    with aggregator_for(question_of("span:work")) as aggregator:
        aggregator.split(0, 100)
        aggregator.add(batch_of(events))
        found = [count_of(aggregator.take(index + 1, {})) for index in range(10)]
    expected = Counter((start + length) // 100 for start, length in times)
    assert found == [expected[index] for index in range(10)]


def test_a_late_span_counts_in_the_next_interval_with_a_warning():
    with aggregator_for(question_of("span:work")) as aggregator:
        aggregator.split(0, 100)
        assert count_of(aggregator.take(1, {})) == 0
        aggregator.add(batch_of(span(10, 10, span_id=1)))
        second, third = aggregator.take(2, {}), aggregator.take(3, {})
    assert (count_of(second), count_of(third)) == (1, 0)
    assert "1 instance that ended earlier" in messages(second)
    assert not third.warnings


def test_each_interval_has_its_own_rows_to_give_out():
    question = question_of("span:work", by=["tid"])
    with aggregator_for(question, groups=2) as aggregator:
        aggregator.split(0, 100)
        tids = {10: 1, 20: 2, 30: 3, 110: 3}
        aggregator.add(
            batch_of([e for at, tid in tids.items() for e in span(at, 5, span_id=at, tid=tid)])
        )
        first, second = aggregator.take(1, {}), aggregator.take(2, {})
    assert [summary.rest for summary in first.summaries] == [False, False, True]
    assert [summary.keys for summary in second.summaries] == [{"tid": 3}]


def test_a_key_that_turns_out_ambiguous_after_its_row_was_taken():
    question = question_of(pair=("mark:put", "mark:get"), key="attrs.id")
    put, get = (
        [mark(name, at, attrs={"id": 7}) for at in times]
        for name, times in [("put", (1, 2)), ("get", (3, 150))]
    )
    with aggregator_for(question) as aggregator:
        aggregator.split(0, 100)
        aggregator.add(batch_of([*put, *get]))
        aggregator.advance(100)
        first = aggregator.take(1, {})
        aggregator.end()
        rest = aggregator.take(ALL_INTERVALS, {})
    assert (first.pair_counts.pairs, first.pair_counts.ambiguous) == (1, 0)
    assert (rest.pair_counts.pairs, rest.pair_counts.ambiguous) == (0, 1)
