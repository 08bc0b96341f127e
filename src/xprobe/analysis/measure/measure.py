"""Implements `measure`: answers a question about a capture with latencies."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import get_args

from xprobe.analysis.gpu.summary import LAUNCH, summarise_gpu
from xprobe.analysis.groups import EventGroup, EventGroups, recorded_selector
from xprobe.analysis.measure.caveats import (
    measurement_warnings,
    nothing_matched,
    pair_name,
    pair_without_latency,
)
from xprobe.analysis.measure.coverage import coverage
from xprobe.analysis.measure.instants import count_instants
from xprobe.analysis.measure.probe_cost import assess_probe_cost
from xprobe.analysis.measure.question import Question
from xprobe.analysis.measure.recorded_pair import as_recorded
from xprobe.analysis.measure.results import (
    GpuOverview,
    Key,
    Measurement,
    MeasureResult,
)
from xprobe.analysis.measure.statistics import BaseRow, Measured, largest_first, summarise
from xprobe.analysis.measure.straggler import find_straggler
from xprobe.analysis.measure.tree import call_tree
from xprobe.analysis.narrowing import selector_of_row
from xprobe.analysis.pairing.choice import pair_sides
from xprobe.analysis.pairing.pairs import PairTable, with_depth
from xprobe.analysis.pairing.policies.table import POLICIES
from xprobe.analysis.pairing.ranges import place_work
from xprobe.analysis.pairing.sides import Side, Sides
from xprobe.analysis.pairing.spans import SpanPairer
from xprobe.analysis.profiles.hot_spots import profiles
from xprobe.analysis.quality import distinct, read_quality
from xprobe.analysis.relations import Relation
from xprobe.analysis.values.lookup import ValueLookup
from xprobe.analysis.values.selection import ValueSelection
from xprobe.capture.store import Capture
from xprobe.errors import Code, XprobeError, usage_error
from xprobe.events import Notice
from xprobe.kinds import GPU_WORK_KINDS, kind_named
from xprobe.notices import NoticeCode
from xprobe.selectors import Query, Selector
from xprobe.text import listing


def measure(capture: Capture, question: Question) -> MeasureResult:
    analysis = Analysis(capture, question)
    result = analysis.result()
    if "rank" in analysis.question.by and analysis.measured.by_number:
        found = find_straggler(analysis.groups, analysis.measured, bool(analysis.quality.where))
        if isinstance(found, Notice):
            result.warnings.append(found)
        else:
            result.straggler = found
    return result


class Analysis:
    """Pairs and measures what a question asks for.

    `measured` has the measurements and the pairs behind them, on which `explain`, `diff` and the
    report build. `result` adds the rest of what `measure` shows. Several analyses of one capture
    can share a `pairer`, so that no span is paired twice.
    """

    def __init__(
        self, capture: Capture, question: Question, pairer: SpanPairer | None = None
    ) -> None:
        self._capture = capture
        question = as_recorded(capture, question)
        query = question.query
        self.pairer = pairer or SpanPairer(EventGroups(capture, query.selectors))
        self.groups = self.pairer.groups
        self.quality, self.warnings = read_quality(
            capture, self.groups.event_count, question.min_duration_ns
        )
        question = replace(question, min_duration_ns=self.quality.min_duration_ns)
        self.question = question = _values_before_keys(capture, question)
        self._selection = ValueSelection(self.pairer, query, question.by_values, get_args(Key))
        if question.tree and not self._selection.is_idle:
            raise _no_tree(self._selection.conditions)
        has_spans = bool(query.spans or question.all_spans or not query.pair)
        # The groups that -e selects, or with no selector, all but the context of `--explain`.
        self._chosen = self._choose(query.spans) if has_spans else []
        # The error for an ambiguous pairing is kept and raised later, because the HTML report can
        # still show the capture's quality.
        self._refusal: XprobeError | None = None
        self._launched_in = self._place_in_ranges() if "range" in question.by else None
        if not query.pair:
            self.measured = self._measure_spans()
        elif has_spans:
            self.measured = self._measure_pair_and_spans(query.pair)
        else:
            self.measured = self._measure_pair(question, self._selection)
        with_instants = _by_row(group for group in self._chosen if group.instants)
        self._instants = count_instants(
            self.groups, list(with_instants.values()), self._selection, self.warnings
        )
        self._report_selection()
        self.warnings += self.measured.notices
        self.warnings += measurement_warnings(largest_first(self.measured.by_number.values()))
        self.warnings = assess_probe_cost(self.groups, self.measured) + self.warnings

    def result(self) -> MeasureResult:
        """Returns the result of `measure`, or if that is empty, raises an error that says why."""
        if self._refusal:
            raise self._refusal
        question = self.question
        result = MeasureResult(
            measurements=largest_first(self.measured.by_number.values()),
            instants=self._instants,
            capture=self.quality,
            warnings=[],
        )
        if question.coverage:
            selectors = question.query.selectors
            result.coverage = coverage(self._capture.sources, self.groups.all, selectors)
            # Coverage spans all the captures, whereas each of these notices is about one alone.
            self.warnings = [
                notice
                for notice in self.warnings
                if not (notice.code == NoticeCode.PROBE_NEVER_FIRED and notice.names)
            ]
        elif not result.instants:
            self.require_latencies()
        sampled = [group for group in self._chosen if group.kind == "sample" and group.instants]
        if sampled:
            result.profiles = profiles(self.groups, sampled, question.by, self.warnings)
        if question.tree:
            selected = {group.id for group in self._chosen}
            result.tree = call_tree(self.groups, self.measured.pairs, selected, self.warnings)
        # A device would look idle while it ran the work that `--where` left out.
        is_overview = not question.query.selectors and not self.quality.where
        if is_overview and any(group.kind in GPU_WORK_KINDS for group in self._chosen):
            result.gpu = self._gpu_overview()
        result.warnings = distinct(self.warnings)
        return result

    def require_latencies(self) -> None:
        """Raises an error that says why, unless at least one pair was measured."""
        if self._refusal:
            raise self._refusal
        if not any(measurement.count for measurement in self.measured.by_number.values()):
            question = self.question
            raise nothing_matched(
                self.groups,
                question.query,
                question.same_thread,
                distinct(self.warnings),
                is_filtered_out=bool(self.quality.left_out),
            )

    def release_pairs(self) -> None:
        """Frees what `measured` reads, apart from the spans, which stay with the pairer."""
        self.measured.pairs.release(self._capture.database)
        self._selection.release()

    def _report_selection(self) -> None:
        """Says what `--where` left out, and which selectors lack a value."""
        selection = self._selection
        if selection.is_idle:
            return
        selectors = self.question.query.spans or _recorded_selectors(self._capture)
        with_values = {group.id for group in self._chosen if group.kind != "sample"}
        selected = [
            (one.text, [group for group in self.groups.selected_by(one) if group.id in with_values])
            for one in selectors
        ]
        self.warnings += selection.notices(selected)
        if selection.conditions:
            self.quality.where, self.quality.left_out = selection.conditions, selection.left_out
        if len(with_values) < len(self._chosen):
            message = "Samples have no values, so all of them count, in one profile."
            self.warnings.append(Notice(code=NoticeCode.VALUE_MISSING, message=message))

    def _place_in_ranges(self) -> Relation:
        """Finds the range that launched each piece of GPU work, for `--by range`.

        Work that is paired with a range goes by that range, and other work by any NVTX range.
        """
        pair = self.question.query.pair
        if pair and pair[0].variant == "range":
            ranges = self.groups.selected_by(pair[0])
        else:
            ranges = [group for group in self.groups.all if group.kind == "nvtx"]
        boundary = pair[1].boundary if pair else None
        launched_in, notices = place_work(self.pairer, ranges, boundary or "end")
        self.warnings += notices
        return launched_in

    def _choose(self, selectors: Sequence[Selector]) -> list[EventGroup]:
        """Returns the groups to measure, and warns of selectors that find nothing or too little."""
        if not selectors:
            groups = [group for group in self.groups.all if not self.groups.is_context(group)]
            if not self.question.query.pair:
                return groups
            # Of the spans of `--from` and `--to`, only one end may have been recorded.
            return [group for group in groups if group.instants or (group.begins and group.ends)]
        chosen: dict[int, EventGroup] = {}
        never_fired = {
            notice.selector
            for notice in self.warnings
            if notice.code == NoticeCode.PROBE_NEVER_FIRED
        }
        for selector in selectors:
            found = [group for group in self.groups.selected_by(selector) if group.count(selector)]
            chosen |= {group.id: _as_selected(group, selectors) for group in found}
            if not found and selector.text not in never_fired:
                message = f"{selector.text} matches no event of the capture."
                self.warnings.append(
                    Notice(code=NoticeCode.NO_EVENTS, message=message, selector=selector.text)
                )
        syscalls = (group for group in chosen.values() if group.kind == "syscall")
        if names := sorted({group.name for group in syscalls if self.groups.is_context(group)}):
            message = (
                f"{listing(names)} was recorded only to explain other spans, without its calls of "
                "under 10 µs."
            )
            self.warnings.append(
                Notice(code=NoticeCode.SPANS_FILTERED, message=message, names=names)
            )
        return list(chosen.values())

    def _measure_pair_and_spans(self, pair: tuple[Selector, Selector]) -> Measured:
        """Measures both, and warns of a pair with no latency, which the spans' rows could hide."""
        of_pair = self._measure_pair(self.question, self._selection)
        if not self._refusal and not any(row.count for row in of_pair.by_number.values()):
            self.warnings.append(pair_without_latency(self.groups, pair))
        of_spans = self._measure_spans(numbers_taken=len(of_pair.by_number))
        return of_pair.beside(self._capture.database, of_spans)

    def _measure_spans(self, numbers_taken: int = 0) -> Measured:
        """Measures the chosen spans, with a row for each kind and name."""
        question = self.question
        with_spans = (group for group in self._chosen if group.begins or group.ends)
        rows = []
        for (kind, name), groups in _by_row(with_spans).items():
            fields = {
                "kind": kind,
                "name": name,
                "selector": selector_of_row(kind, name, groups[0].name),
                "match": "exact",
                "confidence": "exact",
                "probe_cost_ns": self.groups.probe_cost_ns(groups),
            }
            rows.append(BaseRow(groups, fields))
        # Depth counts every recorded span, selected or not.
        needs_depth = question.tree or "depth" in question.by
        spans, notices = self.pairer.pair(self.groups.all if needs_depth else self._chosen)
        self.warnings += notices
        deep = with_depth(self.groups, spans) if "depth" in question.by else spans
        measured = summarise(
            self.groups,
            self._selection.of_spans(deep, [group for row in rows for group in row.groups]),
            rows,
            by=[key for key in question.by if key != "name"],
            by_values=self._selection.by_columns,
            launched_in=self._launched_in,
            min_duration_ns=question.min_duration_ns,
            slowest=question.slowest,
            values_of=self._selection.all_values,
            numbers_taken=numbers_taken,
        )
        return replace(measured, pairs=spans)

    def _measure_pair(self, question: Question, selection: ValueSelection) -> Measured:
        """Measures from `--from` to `--to`, in one row."""
        assert question.query.pair
        start, end = (Side(self.groups, selector) for selector in question.query.pair)
        if not start.count or not end.count:
            return self._measure_nothing()
        sides = Sides(self.pairer, start, end, question.same_thread, question.query.key)
        try:
            policy, paired = pair_sides(sides, question.policy)
        except XprobeError as error:
            if error.code != Code.AMBIGUOUS_PAIRING:
                raise
            self._refusal = error
            return self._measure_nothing()
        groups = start.groups + end.groups
        goes_by_order = policy not in ("exact", "key")
        if goes_by_order and not question.policy:
            self._refusal = _lacks_partners(self.groups, groups)
            if self._refusal:
                return self._measure_nothing()
        self.warnings += paired.notices
        labels = list(_by_row(groups))
        # Beside the rows of spans, the pair's row must not be named like one of those.
        is_alone = not question.query.spans and not question.all_spans
        if sides.are_one_span and len(labels) == 1 and is_alone:
            kind, name = labels[0]
        else:
            kind, name = "pair", pair_name(question.query.pair)
        fields = {
            "kind": kind,
            "name": name,
            "from_selector": start.selector.text,
            "to_selector": end.selector.text,
            "match": policy,
            "confidence": POLICIES[policy].confidence,
            "probe_cost_ns": self.groups.probe_cost_ns(groups),
        }
        measured = summarise(
            self.groups,
            selection.of_pairs(paired.pairs, question.query.pair),
            [BaseRow(groups, fields)],
            by=question.by,
            by_values=selection.by_columns,
            launched_in=self._launched_in,
            min_duration_ns=question.min_duration_ns,
            slowest=question.slowest,
            values_of=partial(selection.all_values, pair=question.query.pair),
        )
        return replace(measured, pairs=paired.pairs)

    def _measure_nothing(self) -> Measured:
        no_pairs = PairTable(self._capture.database).finish()
        return summarise(self.groups, no_pairs, [], slowest=0)

    def _gpu_overview(self) -> GpuOverview:
        devices, gaps, copies = summarise_gpu(self.groups, self.measured.pairs)
        launch_latency = self._launch_latency()
        return GpuOverview(launch_latency=launch_latency, devices=devices, gaps=gaps, copies=copies)

    def _launch_latency(self) -> Measurement | None:
        """Measures from each API call to the start of its kernel, or warns why that cannot be."""
        question = Question(
            query=Query.between(*LAUNCH), policy="exact", slowest=self.question.slowest
        )
        reason = "no kernel has the id of a recorded API call"
        try:
            launches = self._measure_pair(question, ValueSelection(self.pairer, question.query))
        except XprobeError as error:
            if error.code == Code.CLOCK_ALIGNMENT_FAILED:
                reason = "API calls and kernels are on clocks that are not aligned"
            elif error.code != Code.INVALID_CORRELATION_POLICY:
                raise
        else:
            launches.pairs.release(self._capture.database)
            for measurement in launches.by_number.values():
                if measurement.count:
                    return measurement
        message = f"There is no launch latency: {reason}."
        self.warnings.append(Notice(code=NoticeCode.NO_LAUNCH_LATENCY, message=message))
        return None


def _values_before_keys(capture: Capture, question: Question) -> Question:
    """Takes a key of `--by` for a value, if one was recorded under that name."""
    recorded = ValueLookup(capture).recorded_names
    keys = tuple(key for key in question.by if key not in recorded)
    values = tuple(key for key in question.by if key in recorded)
    return replace(question, by=keys, by_values=(*values, *question.by_values))


def _recorded_selectors(capture: Capture) -> list[Selector]:
    texts = (
        text for source in capture.sources if source.header for text in source.header.selectors
    )
    return [selector for text in dict.fromkeys(texts) if (selector := recorded_selector(text))]


def _lacks_partners(groups: EventGroups, sides: Sequence[EventGroup]) -> XprobeError | None:
    """Returns the error for pairing by order, if a recording may have left out some of the ends."""
    sources = groups.capture.sources
    for group in sides:
        source = sources[group.source]
        if source.is_filtered_by_value and kind_named(group.kind).value_language:
            return XprobeError(
                Code.AMBIGUOUS_PAIRING,
                f"{source.label} was recorded with --where, so a start may lack its own end and "
                "would take another's.",
                [
                    "Record with --from and --to, which keeps every event and filters the pairs.",
                    "If both have a value that identifies them, pair by it with --key.",
                    "To pair by order all the same, name a policy with --match.",
                ],
            )
    return None


def _no_tree(conditions: Sequence[str]) -> XprobeError:
    """Returns the error for `--tree` with `--where`, or with `--by` a value."""
    if not conditions:
        return usage_error("--tree is not split by values.", "Leave out --tree or --by.")
    return usage_error(
        f"--tree needs every span, and only those with {listing(conditions)} count. The time of "
        "the others would be taken for their callers' own.",
        "Leave out --tree, or both record and measure without --where.",
    )


def _by_row(groups: Iterable[EventGroup]) -> dict[tuple[str, str], list[EventGroup]]:
    """Sorts groups by the kind and name of the row that shows them."""
    rows: dict[tuple[str, str], list[EventGroup]] = {}
    for group in groups:
        rows.setdefault((group.kind, group.row_name), []).append(group)
    return rows


def _as_selected(group: EventGroup, selectors: Sequence[Selector]) -> EventGroup:
    """Returns a group with counts of only the phases that the selectors take.

    An NVTX mark and a range may share a name, and so a group, and yet be selected apart.
    """
    variants = {selector.variant for selector in selectors if selector.kind == group.kind}
    if variants == {"mark"}:
        return replace(group, begins=0, ends=0)
    return replace(group, instants=0) if variants == {"range"} else group
