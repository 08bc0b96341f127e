"""`measure`: from a capture and a question to latencies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xprobe.analysis.gpu.summary import LAUNCH, gpu_overview
from xprobe.analysis.measure.caveats import distinct, measurement_warnings, read_quality
from xprobe.analysis.measure.coverage import coverage
from xprobe.analysis.measure.nothing_measured import nothing_matched
from xprobe.analysis.measure.probe_cost import assess_probe_cost
from xprobe.analysis.measure.results import (
    GpuOverview,
    InstantCount,
    Key,
    Measurement,
    MeasureResult,
    Policy,
)
from xprobe.analysis.measure.statistics import Group, largest_first, summarise
from xprobe.analysis.measure.straggler import find_straggler
from xprobe.analysis.measure.tree import call_tree
from xprobe.analysis.narrowing import selector_of_row
from xprobe.analysis.pairing.pairs import Pairing
from xprobe.analysis.pairing.policies import CONFIDENCE, parse_policy
from xprobe.analysis.pairing.ranges import place_work
from xprobe.analysis.pairing.spans import pair_spans
from xprobe.analysis.profiles.hot_spots import profiles, sample_selector
from xprobe.analysis.shapes import Shape, Shapes, selects_any
from xprobe.capture.store import Capture
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.kinds import GPU_WORK_KINDS
from xprobe.notices import NoticeCode
from xprobe.selectors import Query, Selector
from xprobe.text import listing


@dataclass(frozen=True, kw_only=True)
class Question:
    query: Query
    policy: Policy | None = None
    same_thread: bool = False
    by: tuple[Key, ...] = ()
    tree: bool = False
    coverage: bool = False
    min_duration_ns: int | None = None
    slowest: int = 5


def measure(capture: Capture, question: Question) -> MeasureResult:
    analysis = Analysis(capture, question)
    has_ranks = "rank" in question.by and analysis.numbered
    found = find_straggler(capture.database, analysis.numbered) if has_ranks else None
    result = analysis.result()
    if isinstance(found, Notice):
        result.warnings.append(found)
    elif found:
        result.straggler = found
    return result


class Analysis:
    """Until `result` is called, the view `measured` holds the samples behind `numbered`."""

    def __init__(self, capture: Capture, question: Question) -> None:
        self._capture, self._shapes = capture, Shapes(capture, question.query.selectors)
        events = sum(shape.events for shape in self._shapes.all)
        self.quality, self.warnings = read_quality(capture, events, question.min_duration_ns)
        question = replace(question, min_duration_ns=self.quality.min_duration_ns)
        if not (question.query.selectors or question.tree or "depth" in question.by):
            question = _as_recorded(capture, question)
        self._question = question
        self._is_gpu_first_look = not question.query.selectors and any(
            shape.kind in GPU_WORK_KINDS and not self._is_context(shape)
            for shape in self._shapes.all
        )
        self._chosen: list[Shape] = []
        if "range" in question.by:
            self._place_in_ranges(question.query.pair)
        self._refusal: XprobeError | None = None
        if question.query.pair:
            self.numbered = self._pair(question, question.query.pair)
        else:
            self._chosen = self._choose(question.query.spans)
            self.numbered = self._spans()
        self.warnings += measurement_warnings(largest_first([*self.numbered.values()]))
        self.warnings[:0] = assess_probe_cost(capture, self._shapes, self.numbered)

    def result(self) -> MeasureResult:
        """Raises an error that says why, rather than return a result with nothing in it."""
        if self._refusal:
            raise self._refusal
        result = MeasureResult(
            measurements=largest_first([*self.numbered.values()]),
            instants=self._instants(),
            capture=self.quality,
            warnings=[],
        )
        if self._question.coverage:
            selectors = self._question.query.selectors
            result.coverage = coverage(self._capture.sources, self._shapes.all, selectors)
            # Each of these is about one capture alone.
            self.warnings = [
                each
                for each in self.warnings
                if not (each.code == NoticeCode.PROBE_NEVER_FIRED and each.names)
            ]
        elif not result.instants:
            self.require_samples()
        if sampled := [each for each in self._chosen if each.kind == "sample" and each.instants]:
            result.profiles = profiles(self._capture, sampled, self._question.by, self.warnings)
        if self._question.tree:
            selected = {shape.id for shape in self._chosen}
            result.tree = call_tree(
                self._capture.database, self._shapes.all, selected, self.warnings
            )
        if self._is_gpu_first_look:
            result.gpu = self._gpu()
        result.warnings = distinct(self.warnings)
        return result

    @property
    def shapes(self) -> list[Shape]:
        return self._shapes.all

    def require_samples(self) -> None:
        if self._refusal:
            raise self._refusal
        if not any(each.count for each in self.numbered.values()):
            raise nothing_matched(
                self._shapes,
                self._question.query,
                self._question.same_thread,
                distinct(self.warnings),
            )

    def _place_in_ranges(self, pair: tuple[Selector, Selector] | None) -> None:
        """For `--by range`. Work that is paired with a range goes by that range."""
        shapes = self._shapes.all
        ranges = [each for each in shapes if each.kind == "nvtx"]
        if pair and pair[0].variant == "range":
            ranges = self._shapes.selected_by(pair[0])
        phase = (pair and pair[1].boundary) or "end"
        self.warnings += place_work(self._capture, shapes, ranges, phase, "launched_in")

    def _choose(self, selectors: Sequence[Selector]) -> list[Shape]:
        chosen: dict[int, Shape] = {}
        explained = {
            each.selector for each in self.warnings if each.code == NoticeCode.PROBE_NEVER_FIRED
        }
        for selector in selectors:
            found = [shape for shape in self._shapes.selected_by(selector) if shape.count(selector)]
            chosen |= {shape.id: _as_selected(shape, selectors) for shape in found}
            if not found and selector.text not in explained:
                message = f"{selector.text} matches no event of the capture."
                self.warnings.append(
                    Notice(code=NoticeCode.NO_EVENTS, message=message, selector=selector.text)
                )
        if not selectors:
            return [each for each in self._shapes.all if not self._is_context(each)]
        if names := sorted(
            {s.name for s in chosen.values() if s.kind == "syscall" and self._is_context(s)}
        ):
            message = (
                f"{listing(names)} was recorded only to explain other spans, without its calls of "
                "under 10 µs."
            )
            self.warnings.append(
                Notice(code=NoticeCode.SPANS_FILTERED, message=message, names=names)
            )
        return list(chosen.values())

    def _is_context(self, shape: Shape) -> bool:
        """Whether `--explain` alone recorded it."""
        header = self._capture.sources[shape.source].header
        if not header or not header.context:
            return False
        return selects_any(header.context, shape) and not selects_any(header.selectors, shape)

    def _spans(self) -> dict[int, Measurement]:
        question, shapes, database = self._question, self._shapes, self._capture.database
        named: dict[tuple[str, str], list[Shape]] = {}
        for shape in self._chosen:
            if shape.begins or shape.ends:
                named.setdefault((shape.kind, shape.row_name), []).append(shape)
        groups = [
            Group(
                same,
                {
                    "kind": kind,
                    "name": name,
                    "selector": selector_of_row(kind, name, same[0].name),
                }
                | {"match": "exact", "confidence": "exact"}
                | {"probe_cost_ns": shapes.probe_cost_ns(same)},
            )
            for (kind, name), same in named.items()
        ]
        # Depth counts every recorded span, selected or not.
        nests = question.tree or "depth" in question.by
        paired = shapes.all if nests else self._chosen
        self.warnings += pair_spans(database, paired, nests or self._is_gpu_first_look)
        by = [key for key in question.by if key != "name"]
        return summarise(database, groups, by, question.min_duration_ns, question.slowest)

    def _pair(self, question: Question, pair: tuple[Selector, Selector]) -> dict[int, Measurement]:
        pairing = Pairing(self._capture, self._shapes, pair)
        if not pairing.start.count or not pairing.end.count:
            return {}
        try:
            policy = pairing.pair(question.policy, question.same_thread)
        except XprobeError as error:
            if error.code != Code.AMBIGUOUS_PAIRING:
                raise
            # A report still has the capture's quality to show.
            self._refusal = error
            return {}
        self.warnings += pairing.warnings
        both = pairing.start.shapes + pairing.end.shapes
        labels = {(shape.kind, shape.row_name) for shape in both}
        is_span = pairing.is_one_span and len(labels) == 1
        kind, name = labels.pop() if is_span else ("pair", f"{pair[0].text} -> {pair[1].text}")
        fields = {
            "kind": kind,
            "name": name,
            "from_selector": pair[0].text,
            "to_selector": pair[1].text,
            "match": policy,
            "confidence": CONFIDENCE[policy],
            "probe_cost_ns": self._shapes.probe_cost_ns(both),
        }
        database, groups = self._capture.database, [Group(both, fields)]
        return summarise(database, groups, question.by, question.min_duration_ns, question.slowest)

    def _gpu(self) -> GpuOverview:
        overview = gpu_overview(self._capture, self._shapes.all)
        launch = Question(
            query=Query.between(*LAUNCH), policy="exact", slowest=self._question.slowest
        )
        assert launch.query.pair
        reason = "no kernel has the id of a recorded API call"
        try:
            found = self._pair(launch, launch.query.pair).values()
            overview.launch_latency = next((each for each in found if each.count), None)
        except XprobeError as error:
            if error.code == Code.CLOCK_ALIGNMENT_FAILED:
                reason = "API calls and kernels are on clocks that are not aligned"
            elif error.code != Code.INVALID_CORRELATION_POLICY:
                raise
        if not overview.launch_latency:
            message = f"There is no launch latency: {reason}."
            self.warnings.append(Notice(code=NoticeCode.NO_LAUNCH_LATENCY, message=message))
        return overview

    def _instants(self) -> list[InstantCount]:
        rows: dict[tuple[str, str], list[Shape]] = {}
        for shape in self._chosen:
            if shape.instants:
                rows.setdefault((shape.kind, shape.row_name), []).append(shape)
        found = [
            InstantCount(
                kind=kind,
                name=name,
                count=sum(shape.instants for shape in same),
                selector=_instant_selector(same[0]),
            )
            for (kind, name), same in rows.items()
        ]
        return sorted(found, key=lambda each: (-each.count, each.kind, each.name))


def _instant_selector(shape: Shape) -> str | None:
    if shape.kind == "sample":
        return sample_selector(shape.name)
    return selector_of_row(shape.kind, shape.row_name, shape.name, is_instant=True)


def _as_recorded(capture: Capture, question: Question) -> Question:
    """A capture that was made for one `--from` and `--to` holds nothing else to measure."""
    pairs = [source.header and source.header.pair for source in capture.sources]
    if not (pair := pairs[0]) or any(each != pair for each in pairs):
        return question
    policy = question.policy or (parse_policy(pair.match) if pair.match else None)
    return replace(question, query=Query.between(pair.start, pair.end), policy=policy)


def _as_selected(shape: Shape, selectors: Sequence[Selector]) -> Shape:
    """An NVTX mark and a range may share a name, and be selected apart."""
    variants = {each.variant for each in selectors if each.kind == shape.kind}
    if variants == {"mark"}:
        return replace(shape, begins=0, ends=0)
    return replace(shape, instants=0) if variants == {"range"} else shape
