"""Gives each selector that had no instance in an interval a count of 0, and the reason for it."""

from collections.abc import Mapping, Sequence
from typing import Any

from xprobe.analysis.measure.caveats import pair_name
from xprobe.analysis.measure.question import Question
from xprobe.analysis.measure.results import InstantCount, Latency, Measurement, MeasureResult
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector


def add_zeros(
    result: MeasureResult,
    question: Question,
    silent: Mapping[Selector, Sequence[tuple[str, str]]],
    pair: Measurement | None,
) -> None:
    """Adds the rows and the warnings.

    `silent` has the kinds and the names of each such selector's rows in other intervals, and `pair`
    is a row of `--from` and `--to` from one of those. A zero is named like them where it can be.
    """
    query, passed = question.query, _filters(question)
    present = {(row.kind, row.name) for row in result.measurements}
    for selector, labels in silent.items():
        what = "event of {} came" if selector.is_instant else "span of {} ended"
        _add_reason(result, f"No {what.format(selector.text)}", passed, selector=selector.text)
        fields = {"kind": selector.kind, "name": _name(selector, labels), "selector": selector.text}
        if selector.is_instant:
            result.instants.append(InstantCount.model_validate(fields | {"count": 0}))
        # Unmatched events have a row with a count of 0 already.
        elif present.isdisjoint(labels):
            result.measurements.append(_zero(match="exact", confidence="exact", **fields))
    of_pair = [row for row in result.measurements if row.from_selector]
    if query.pair and not any(row.count for row in of_pair):
        name = pair_name(query.pair)
        _add_reason(result, f"No pair {name} ended", passed, names=[name])
        if not of_pair:
            result.measurements.append(_zero_of_pair(question, pair))
    if not query.selectors and not any(row.count for row in result.measurements):
        _add_reason(result, "No span ended", passed)


def _add_reason(result: MeasureResult, nothing: str, passed: str, **about: Any) -> None:
    notice = Notice(
        code=NoticeCode.NO_EVENTS, message=f"{nothing} in this interval{passed}.", **about
    )
    subject = notice.code, notice.selector, notice.names
    others = [one for one in result.warnings if (one.code, one.selector, one.names) != subject]
    result.warnings = [*others, notice]


def _filters(question: Question) -> str:
    flags = {"--where": question.query.where, "--min-duration": question.min_duration_ns}
    given = [flag for flag, is_given in flags.items() if is_given]
    return f" and passed {' and '.join(given)}" if given else ""


def _name(selector: Selector, labels: Sequence[tuple[str, str]]) -> str:
    if len(labels) == 1:
        return labels[0][1]
    return selector.text if selector.name.is_glob or selector.scope else selector.name.text


def _zero_of_pair(question: Question, known: Measurement | None) -> Measurement:
    assert question.query.pair
    start, end = question.query.pair
    fields = {"kind": "pair", "name": pair_name((start, end))}
    if known and "name" not in question.by:
        fields = {"kind": known.kind, "name": known.name}
    return _zero(
        from_selector=start.text,
        to_selector=end.text,
        match=known.match
        if known
        else question.policy or ("key" if question.query.key else "exact"),
        confidence=known.confidence if known else "exact",
        **fields,
    )


def _zero(**fields: Any) -> Measurement:
    return Measurement(
        **fields,
        count=0,
        unmatched_start=0,
        unmatched_end=0,
        ambiguous=0,
        negative=0,
        latency_ns=Latency.of(0, 0, 0, 0, []),
        approximate=False,
        probe_cost_ns=None,
        slowest=[],
    )
