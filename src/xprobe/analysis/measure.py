"""`measure`: from a capture and a query to latencies."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from xprobe.analysis.caveats import capture_warnings, measurement_warnings, quality_of
from xprobe.analysis.pairs import Pairing
from xprobe.analysis.policies import CONFIDENCE, parse_policy
from xprobe.analysis.results import InstantCount, Measurement, MeasureResult, Policy
from xprobe.analysis.shapes import Shape, Shapes
from xprobe.analysis.spans import pair_spans
from xprobe.analysis.statistics import Group, summarise
from xprobe.capture.reader import Capture
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.selectors import Query, Selector
from xprobe.text import counted, listing


@dataclass(frozen=True, kw_only=True)
class Question:
    query: Query
    policy: Policy | None = None
    same_thread: bool = False
    min_duration_ns: int | None = None
    slowest: int = 5


def measure(capture: Capture, question: Question) -> MeasureResult:
    """Raises NO_MATCHED_SAMPLES rather than return a result with nothing in it."""
    sources, shapes = capture.sources, Shapes(capture)
    if not question.query.selectors:
        question = _as_recorded(capture, question)
    events = sum(shape.begins + shape.ends + shape.instants for shape in shapes.all)
    quality = quality_of(sources, events, question.min_duration_ns)
    question = replace(question, min_duration_ns=quality.min_duration_ns)
    warnings = list(capture_warnings(sources, quality))
    warnings += [each for source in sources for each in source.warnings]
    if capture.unknown_records:
        message = f"Passed over {counted(capture.unknown_records, 'record')} of an unknown kind."
        warnings.append(Notice(code="UNKNOWN_RECORDS", message=message))
    instants: list[InstantCount] = []
    if question.query.pair:
        measurements = _pair(capture, shapes, question, question.query.pair, warnings)
    else:
        chosen = _chosen(shapes, question.query.spans, warnings)
        measurements = _spans(capture, shapes, chosen, question, warnings)
        instants = _instants(chosen)
    warnings += measurement_warnings(measurements)
    warnings = list({each.line(): each for each in warnings}.values())
    if not instants and not any(each.count for each in measurements):
        raise _nothing_measured(shapes, question.query, warnings)
    return MeasureResult(
        measurements=measurements, instants=instants, capture=quality, warnings=warnings
    )


def _as_recorded(capture: Capture, question: Question) -> Question:
    """A capture that was made for one `--from` and `--to` holds nothing else to measure."""
    pairs = [source.header and source.header.pair for source in capture.sources]
    if not (pair := pairs[0]) or any(each != pair for each in pairs):
        return question
    policy = question.policy or (parse_policy(pair.match) if pair.match else None)
    return replace(question, query=Query.between(pair.start, pair.end), policy=policy)


def _chosen(shapes: Shapes, selectors: Sequence[Selector], warnings: list[Notice]) -> list[Shape]:
    chosen: dict[int, Shape] = {}
    explained = {each.selector for each in warnings if each.code == "PROBE_NEVER_FIRED"}
    for selector in selectors:
        found = [shape for shape in shapes.selected_by(selector) if shape.count(selector)]
        chosen |= {shape.id: shape for shape in found}
        if not found and selector.text not in explained:
            message = f"{selector.text} matches no event of the capture."
            warnings.append(Notice(code="NO_EVENTS", message=message, selector=selector.text))
    return list(chosen.values()) if selectors else shapes.all


def _spans(
    capture: Capture,
    shapes: Shapes,
    chosen: list[Shape],
    question: Question,
    warnings: list[Notice],
) -> list[Measurement]:
    named: dict[tuple[str, str], list[Shape]] = {}
    for shape in chosen:
        if shape.begins or shape.ends:
            named.setdefault((shape.kind, shape.name), []).append(shape)
    exact = {"match": "exact", "confidence": "exact"}
    groups = [
        Group(
            same, exact | {"kind": kind, "name": name, "probe_cost_ns": shapes.probe_cost_ns(same)}
        )
        for (kind, name), same in named.items()
    ]
    warnings += pair_spans(capture.database, chosen)
    return summarise(capture.database, groups, question.min_duration_ns, question.slowest)


def _pair(
    capture: Capture,
    shapes: Shapes,
    question: Question,
    pair: tuple[Selector, Selector],
    warnings: list[Notice],
) -> list[Measurement]:
    pairing = Pairing(capture, shapes, pair)
    if not pairing.start.count or not pairing.end.count:
        return []
    policy = question.policy or pairing.strongest_policy()
    warnings += pairing.pair(policy, question.same_thread)
    both = pairing.start.shapes + pairing.end.shapes
    labels = {(shape.kind, shape.name) for shape in both}
    is_span = pairing.is_one_span and len(labels) == 1
    kind, name = labels.pop() if is_span else ("pair", f"{pair[0].text} -> {pair[1].text}")
    fields = {
        "kind": kind,
        "name": name,
        "from_selector": pair[0].text,
        "to_selector": pair[1].text,
        "match": policy,
        "confidence": CONFIDENCE[policy],
        "probe_cost_ns": shapes.probe_cost_ns(both),
    }
    groups = [Group(both, fields)]
    return summarise(capture.database, groups, question.min_duration_ns, question.slowest)


def _instants(chosen: list[Shape]) -> list[InstantCount]:
    counts: Counter[tuple[str, str]] = Counter()
    for shape in chosen:
        counts[shape.kind, shape.name] += shape.instants
    ranked = sorted((+counts).items(), key=lambda item: (-item[1], item[0]))
    return [InstantCount(kind=kind, name=name, count=count) for (kind, name), count in ranked]


def _nothing_measured(shapes: Shapes, query: Query, warnings: list[Notice]) -> XprobeError:
    held: Counter[str] = Counter()
    for shape in shapes.all:
        held[f"{shape.kind} {shape.name}"] += shape.begins + shape.ends + shape.instants
    counts = [sum(shape.count(s) for shape in shapes.selected_by(s)) for s in query.selectors]
    matched = [
        f"{selector.text} matched {counted(count, 'event')}"
        for selector, count in zip(query.selectors, counts, strict=True)
    ]
    holds = listing([f"{name} ({count:,})" for name, count in held.most_common()], 8)
    details: dict[str, object] = {"holds": dict(held.most_common(1000))}
    if query.pair:
        details |= {"from_events": counts[0], "to_events": counts[1]}
    return nothing_measured(
        "; ".join(matched), [f"The capture holds {holds or 'no events'}."], warnings, details
    )


def nothing_measured(
    matched: str, hints: list[str], warnings: list[Notice], details: dict[str, object]
) -> XprobeError:
    return XprobeError(
        Code.NO_MATCHED_SAMPLES,
        f"There is no latency to measure{': ' if matched else ''}{matched}.",
        [each.message for each in warnings if each.code != "NO_EVENTS"] + hints,
        details | {"warnings": [each.model_dump(exclude_none=True) for each in warnings]},
    )
