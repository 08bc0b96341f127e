"""Implements `measure`: answers a question about a capture with latencies."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from xprobe.analysis.gpu.summary import LAUNCH, summarise_gpu
from xprobe.analysis.groups import EventGroup, EventGroups
from xprobe.analysis.measure.caveats import measurement_warnings, nothing_matched
from xprobe.analysis.measure.coverage import coverage
from xprobe.analysis.measure.probe_cost import assess_probe_cost
from xprobe.analysis.measure.question import Question
from xprobe.analysis.measure.recorded_pair import as_recorded
from xprobe.analysis.measure.results import (
    GpuOverview,
    InstantCount,
    Measurement,
    MeasureResult,
)
from xprobe.analysis.measure.statistics import BaseRow, Measured, largest_first, summarise
from xprobe.analysis.measure.straggler import find_straggler
from xprobe.analysis.measure.tree import call_tree
from xprobe.analysis.narrowing import selector_of_row
from xprobe.analysis.pairing.choice import pair_sides
from xprobe.analysis.pairing.pairs import Pairs, PairTable
from xprobe.analysis.pairing.policies.table import POLICIES
from xprobe.analysis.pairing.ranges import place_work
from xprobe.analysis.pairing.sides import Side, Sides
from xprobe.analysis.pairing.spans import SpanPairer
from xprobe.analysis.profiles.hot_spots import profiles, sample_selector
from xprobe.analysis.quality import distinct, read_quality
from xprobe.analysis.relations import Relation
from xprobe.capture.store import Capture
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.kinds import GPU_WORK_KINDS
from xprobe.notices import NoticeCode
from xprobe.selectors import Query, Selector
from xprobe.text import listing


def measure(capture: Capture, question: Question) -> MeasureResult:
    analysis = Analysis(capture, question)
    result = analysis.result()
    if "rank" in question.by and analysis.measured.by_number:
        found = find_straggler(analysis.groups, analysis.measured)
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
        self.pairer = pairer or SpanPairer(EventGroups(capture, question.query.selectors))
        self.groups = self.pairer.groups
        self.quality, self.warnings = read_quality(
            capture, self.groups.event_count, question.min_duration_ns
        )
        question = replace(question, min_duration_ns=self.quality.min_duration_ns)
        if not (question.query.selectors or question.tree or "depth" in question.by):
            question = as_recorded(capture, question)
        self._question = question
        # The groups that -e selects, or with no selector, all but the context of `--explain`.
        self._chosen: list[EventGroup] = []
        # The error for an ambiguous pairing is kept and raised later, because the HTML report can
        # still show the capture's quality.
        self._refusal: XprobeError | None = None
        self._launched_in = self._place_in_ranges() if "range" in question.by else None
        if question.query.pair:
            self.measured = self._measure_pair(question)
        else:
            self._chosen = self._choose(question.query.spans)
            self.measured = self._measure_spans()
        self.warnings += measurement_warnings(largest_first(self.measured.by_number.values()))
        self.warnings = assess_probe_cost(self.groups, self.measured) + self.warnings

    def result(self) -> MeasureResult:
        """Returns the result of `measure`, or if that is empty, raises an error that says why."""
        if self._refusal:
            raise self._refusal
        question = self._question
        result = MeasureResult(
            measurements=largest_first(self.measured.by_number.values()),
            instants=self._instants(),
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
        if not question.query.selectors and any(
            group.kind in GPU_WORK_KINDS for group in self._chosen
        ):
            result.gpu = self._gpu_overview()
        result.warnings = distinct(self.warnings)
        return result

    def require_latencies(self) -> None:
        """Raises an error that says why, unless at least one pair was measured."""
        if self._refusal:
            raise self._refusal
        if not any(measurement.count for measurement in self.measured.by_number.values()):
            question = self._question
            raise nothing_matched(
                self.groups, question.query, question.same_thread, distinct(self.warnings)
            )

    def _place_in_ranges(self) -> Relation:
        """Finds the range that launched each piece of GPU work, for `--by range`.

        Work that is paired with a range goes by that range, and other work by any NVTX range.
        """
        pair = self._question.query.pair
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
            return [group for group in self.groups.all if not self.groups.is_context(group)]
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

    def _measure_spans(self) -> Measured:
        """Measures the chosen spans, with a row for each kind and name."""
        question = self._question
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
        other_keys = tuple(key for key in question.by if key != "name")
        return self._summarise(spans, rows, replace(question, by=other_keys))

    def _measure_pair(self, question: Question) -> Measured:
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
        self.warnings += paired.notices
        groups = start.groups + end.groups
        labels = list(_by_row(groups))
        if sides.are_one_span and len(labels) == 1:
            kind, name = labels[0]
        else:
            kind, name = "pair", f"{start.selector.text} -> {end.selector.text}"
        fields = {
            "kind": kind,
            "name": name,
            "from_selector": start.selector.text,
            "to_selector": end.selector.text,
            "match": policy,
            "confidence": POLICIES[policy].confidence,
            "probe_cost_ns": self.groups.probe_cost_ns(groups),
        }
        return self._summarise(paired.pairs, [BaseRow(groups, fields)], question)

    def _measure_nothing(self) -> Measured:
        no_pairs = PairTable(self._capture.database).finish()
        return summarise(self.groups, no_pairs, [], slowest=0)

    def _summarise(self, pairs: Pairs, rows: Sequence[BaseRow], question: Question) -> Measured:
        return summarise(
            self.groups,
            pairs,
            rows,
            by=question.by,
            launched_in=self._launched_in,
            min_duration_ns=question.min_duration_ns,
            slowest=question.slowest,
        )

    def _gpu_overview(self) -> GpuOverview:
        devices, gaps, copies = summarise_gpu(self.groups, self.measured.pairs)
        launch_latency = self._launch_latency()
        return GpuOverview(launch_latency=launch_latency, devices=devices, gaps=gaps, copies=copies)

    def _launch_latency(self) -> Measurement | None:
        """Measures from each API call to the start of its kernel, or warns why that cannot be."""
        question = Question(
            query=Query.between(*LAUNCH), policy="exact", slowest=self._question.slowest
        )
        reason = "no kernel has the id of a recorded API call"
        try:
            launches = self._measure_pair(question)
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

    def _instants(self) -> list[InstantCount]:
        rows = _by_row(group for group in self._chosen if group.instants)
        counts = [
            InstantCount(
                kind=kind,
                name=name,
                count=sum(group.instants for group in groups),
                selector=_instant_selector(groups[0]),
            )
            for (kind, name), groups in rows.items()
        ]
        return sorted(counts, key=lambda row: (-row.count, row.kind, row.name))


def _by_row(groups: Iterable[EventGroup]) -> dict[tuple[str, str], list[EventGroup]]:
    """Sorts groups by the kind and name of the row that shows them."""
    rows: dict[tuple[str, str], list[EventGroup]] = {}
    for group in groups:
        rows.setdefault((group.kind, group.row_name), []).append(group)
    return rows


def _instant_selector(group: EventGroup) -> str | None:
    if group.kind == "sample":
        return sample_selector(group.name)
    return selector_of_row(group.kind, group.row_name, group.name, is_instant=True)


def _as_selected(group: EventGroup, selectors: Sequence[Selector]) -> EventGroup:
    """Returns a group with counts of only the phases that the selectors take.

    An NVTX mark and a range may share a name, and so a group, and yet be selected apart.
    """
    variants = {selector.variant for selector in selectors if selector.kind == group.kind}
    if variants == {"mark"}:
        return replace(group, begins=0, ends=0)
    return replace(group, instants=0) if variants == {"range"} else group
