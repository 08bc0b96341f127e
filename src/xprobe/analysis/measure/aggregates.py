"""Implements `measure --aggregate`, from the summaries that were kept in place of events."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from xprobe.analysis.measure.caveats import measurement_warnings, nothing_measured, pair_name
from xprobe.analysis.measure.probe_cost import assess_summaries
from xprobe.analysis.measure.question import Question
from xprobe.analysis.measure.results import (
    QUANTILES,
    Instance,
    InstantCount,
    Latency,
    Measurement,
    MeasureResult,
    nearest_rank,
)
from xprobe.analysis.measure.statistics import largest_first
from xprobe.analysis.pairing.policies import are_opposite_ends
from xprobe.analysis.pairing.policies.key_notices import (
    key_is_no_identity,
    keys_missing,
    keys_reused,
)
from xprobe.analysis.pairing.sides import Overlap
from xprobe.analysis.quality import capture_warnings, once_for_all, quality_of
from xprobe.analysis.row_names import Label, row_names
from xprobe.capture.source import Source
from xprobe.events import Bucket, Notice, PairCounts, SlowInstance, Summary
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector
from xprobe.text import shorten

# These are the codes of `measurement_warnings`, which say nothing of why a result is empty.
ROW_WARNINGS = (
    NoticeCode.UNMATCHED_EVENTS,
    NoticeCode.NO_EXIT_MATCHED,
    NoticeCode.AMBIGUOUS_MATCHES,
    NoticeCode.NEGATIVE_LATENCIES,
    NoticeCode.INDIRECT_TAIL_CALL,
    NoticeCode.APPROXIMATE_PERCENTILES,
)


def measure_summaries(
    summaries: Sequence[Summary], pair_counts: PairCounts, source: Source, question: Question
) -> MeasureResult:
    """Returns the result of `measure`, given one summary for each kind, name and group."""
    result = result_of_summaries(summaries, pair_counts, source, question)
    if not result.instants and not any(row.count for row in result.measurements):
        what = "no pair was made" if question.query.pair else "no span ended while recording"
        if question.query.where:
            what = "no instance passed --where"
        warnings = [one for one in result.warnings if one.code not in ROW_WARNINGS]
        hints = [notice.message for notice in warnings if notice.code == NoticeCode.NO_EVENTS]
        raise nothing_measured(what, hints, warnings, {})
    return result


def result_of_summaries(
    summaries: Sequence[Summary], pair_counts: PairCounts, source: Source, question: Question
) -> MeasureResult:
    """Does what `measure_summaries` does, except that a result with no latency is no error."""
    quality = quality_of([source], events=0, min_duration_ns=None)
    if question.query.where:
        quality.where = [condition.text for condition in question.query.where]
    warnings = [*capture_warnings([source], quality), *once_for_all([source], [source.warnings])]
    warnings += _pair_warnings(summaries, pair_counts, question)
    warnings += _values_never_seen(summaries, question)
    of_pair = _pair_fields(pair_counts, question)
    found = [_measurement(summary, question, of_pair) for summary in summaries]
    measurements = largest_first(
        [row for row in found if row.count or row.unmatched_start or row.unmatched_end]
    )
    instants = _instants(summaries, question)
    warnings += measurement_warnings(measurements)
    warnings = assess_summaries(list(zip(found, summaries, strict=True)), source) + warnings
    return MeasureResult(
        measurements=measurements, instants=instants, capture=quality, warnings=warnings
    )


def under_row_names(summaries: Sequence[Summary], selectors: Sequence[Selector]) -> list[Summary]:
    """Renames each summary of a numbered name after its row. The caller then merges those."""
    counts: Counter[tuple[Label, object]] = Counter()
    for summary in summaries:
        whose = summary.is_pair, summary.keys.get("pid"), summary.keys.get("rank")
        counts[(summary.kind, summary.name), whose] += summary.count + summary.instants
    runs: dict[Label, int] = {}
    for (label, _), count in counts.items():
        runs[label] = max(count, runs.get(label, 0))
    shared = row_names(runs, selectors)
    return [
        summary.model_copy(update={"name": shared.get((summary.kind, summary.name), summary.name)})
        for summary in summaries
    ]


def _pair_warnings(
    summaries: Sequence[Summary], counts: PairCounts, question: Question
) -> list[Notice]:
    """Says what went wrong with the keys. Raises if they do not tell instances apart."""
    pair, key = question.query.pair, question.query.key
    if not (pair and key):
        return []
    if not question.policy and not Overlap(counts.pairs, counts.ambiguous).is_rare:
        raise key_is_no_identity(key, counts.ambiguous, counts.pairs)
    warnings = keys_missing(
        key, counts.starts_without_key, counts.ends_without_key, has_pairs=counts.pairs > 0
    )
    warnings += keys_reused(key, counts.ambiguous, counts.pairs)
    if not any(summary.is_pair and summary.count for summary in summaries):
        why = "no start was followed by an end with an equal key"
        if counts.pairs:
            why = f"all of the {counts.pairs:,} pairs were left out"
        elif question.same_thread:
            why += " on its thread"
        elif not key.across_processes:
            why += " in its process. For keys that pass between processes, add --across-processes"
        message = f"There is no latency from --from to --to: {why}."
        warnings.append(Notice(code=NoticeCode.NO_EVENTS, message=message, names=[pair_name(pair)]))
    return warnings


def _values_never_seen(summaries: Sequence[Summary], question: Question) -> Iterator[Notice]:
    """Warns of each part of `attrs` that `--by` splits by, and that no event has."""
    for value in question.query.values:
        is_split = value.attrs_path and value.name in question.by_values
        if is_split and summaries and all(one.values.get(value.name) is None for one in summaries):
            message = f"No instance has {shorten(value.text)}, so it is shown as null."
            yield Notice(code=NoticeCode.VALUE_MISSING, message=message, names=[value.name])


def _pair_fields(counts: PairCounts, question: Question) -> dict[str, Any]:
    """Returns the fields that all the rows of `--from` and `--to` have."""
    if not (pair := question.query.pair):
        return {}
    kind, name = "pair", pair_name(pair)
    if are_opposite_ends(*pair) and len(counts.names) == 1 and not question.query.spans:
        ((kind, name),) = counts.names
    ends = {"from_selector": pair[0].text, "to_selector": pair[1].text}
    return {"kind": kind, "name": name, "match": "key", **ends}


def _group_fields(summary: Summary, question: Question) -> dict[str, Any]:
    """Returns the fields that say which values a row is for."""
    fields: dict[str, Any] = {"rest": True} if summary.rest else {}
    if question.by_values:
        fields["values"] = summary.values or None
    return fields


def _measurement(summary: Summary, question: Question, of_pair: dict[str, Any]) -> Measurement:
    count, least, most, histogram = summary.count, summary.min_ns, summary.max_ns, summary.histogram
    quantiles = [
        min(max(_middle_at(histogram, nearest_rank(count, thousandths)), least), most)
        for thousandths in QUANTILES.values()
    ]
    fields: dict[str, Any] = {"kind": summary.kind, "name": summary.name, "match": "exact"}
    if summary.is_pair:
        fields |= of_pair | ({"name": summary.name} if "name" in question.by else {})
    fields.update(summary.keys, **_group_fields(summary, question))
    measurement = Measurement(
        **fields,
        confidence="exact",
        count=count,
        unmatched_start=max(summary.begun - count - summary.too_short, 0),
        unmatched_end=summary.unmatched_end,
        ambiguous=summary.ambiguous,
        negative=0,
        latency_ns=Latency.of(count, summary.total_ns, least, most, quantiles),
        approximate=True,
        probe_cost_ns=summary.probe_cost_ns,
        slowest=[_instance(slow, summary) for slow in summary.slowest[: question.slowest]],
        histogram=histogram,
    )
    if summary.errors is not None:
        measurement.errors = summary.errors
    if summary.tail_calls:
        measurement.tail_calls = summary.tail_calls
    return measurement


def _instance(slow: SlowInstance, summary: Summary) -> Instance:
    instance = Instance(**slow.model_dump(include={"pid", "tid", "start_ns", "latency_ns"}))
    if not summary.is_pair and slow.name != summary.name:
        instance.name = slow.name
    if slow.values:
        instance.values = slow.values
    return instance


def _instants(summaries: Sequence[Summary], question: Question) -> list[InstantCount]:
    """Counts the instants among a selector's spans. As in a capture, only values split them."""
    rows: dict[str, InstantCount] = {}
    for summary in summaries:
        if summary.instants:
            fields = _group_fields(summary, question)
            row = InstantCount(
                kind=summary.kind, name=summary.name, count=0, selector=None, **fields
            )
            rows.setdefault(row.model_dump_json(), row).count += summary.instants
    return sorted(rows.values(), key=lambda row: (-row.count, row.kind, row.name))


def _middle_at(histogram: list[Bucket], rank: int) -> int:
    """Returns the middle of the bucket that holds the latency of a rank, counted from 1."""
    for bucket in histogram:
        rank -= bucket.count
        if rank <= 0:
            return (bucket.from_ns + bucket.to_ns) // 2
    return histogram[-1].from_ns if histogram else 0
