"""Counts the probe hits that lie inside each measured instance, and what they cost.

An event may carry its collector's running totals for its thread, which cover the hits that wrote no
event too. Where both ends of an instance have them, their difference is exact. The hits of any
other collector are counted from its events, which is exact only if each hit wrote one.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xprobe.analysis.shapes import Shape
from xprobe.capture.database import create_table
from xprobe.capture.source import Source
from xprobe.capture.statements import Statements
from xprobe.capture.store import Capture
from xprobe.events import Probe

statement = Statements(__file__)

# By kind of event, the collector whose totals it carries.
COLLECTORS = {
    **dict.fromkeys(("function", "usdt", "syscall", "tracepoint", "gpu_api"), "ebpf"),
    **dict.fromkeys(("python", "span", "mark"), "python"),
    "nvtx": "nvtx",
}
# What CUPTI adds to a CUDA call is not measured, so the cost of a span around one is not known.
_CUPTI = "cupti"
# A few instances that end on another thread do not move the median of the others far.
_KNOWN_SHARE = 0.9


@dataclass(frozen=True)
class Cost:
    """The probes' part of one measurement. Unless it `is_complete`, the figures are the least."""

    typical_ns: int
    typical_hits: int
    total_ns: float
    is_complete: bool


def unseen_collectors(source: Source) -> set[str]:
    """Returns the collectors whose hits cannot be counted from their events."""
    probes = [each for each in source.probes if each.kind in COLLECTORS]
    return {COLLECTORS[each.kind] for each in probes if each.has_unseen_hits}


def count_hits(
    capture: Capture, shapes: Sequence[Shape], own_costs: Mapping[int, int], are_spans: bool
) -> dict[int, Cost]:
    """Returns costs by the number of a measurement, or none if no probe lies inside any span.

    `own_costs` has the measurements to count for, each with the cost of its own two ends.
    """
    database = capture.database
    hit_costs = _hit_costs(capture.sources, shapes)
    collectors = {shape.id: found for shape in shapes if (found := _collector_of(shape))}
    rows = [(shape, collector, hit_costs[shape]) for shape, collector in collectors.items()]
    columns = {"shape": "INTEGER", "collector": "VARCHAR", "hit_ns": "BIGINT"}
    create_table(database, "hit_shapes", columns, rows)
    unseen = _unseen_sources(capture.sources, shapes)
    if are_spans and not unseen:
        events = sum(shape.events for shape in shapes if shape.id in collectors)
        if database.execute(statement("probes_are_apart", events=events)).fetchall()[0][0]:
            return {}

    columns = {"number": "BIGINT", "own_ns": "BIGINT"}
    create_table(database, "own_costs", columns, [*own_costs.items()])
    present = sorted(set(collectors.values()))
    # Sorting the events is the slow part. It is needless if one collector's totals tell all.
    counts_events = len(present) != 1 or _lacks_totals(capture)
    database.execute(
        statement(
            "probe_readings",
            at_instant="".join(_at_instant(each, counts_events) for each in present),
            running="".join(_running(each) for each in present if counts_events),
        )
    )
    query = statement(
        "probe_cost",
        is_known=" AND ".join(_conditions_to_know(present, unseen)) or "true",
        has_totals=" OR ".join(map(_has_totals, present)) or "false",
        hits=" + ".join(_between(each, "hits", counts_events) for each in present) or "0",
        cost=" + ".join(_between(each, "ns", counts_events) for each in present) or "0",
        known_share=_KNOWN_SHARE,
    )
    return {number: Cost(*figures) for number, *figures in database.execute(query).fetchall()}


def _conditions_to_know(present: Sequence[str], unseen: Mapping[str, list[int]]) -> Iterator[str]:
    """Yields the SQL that must hold for all of an instance's hits to have been counted."""
    for collector, sources in unseen.items():
        has_totals = _has_totals(collector) if collector in present else "false"
        yield f"({has_totals} OR shapes.source NOT IN ({', '.join(map(str, sources))}))"
    if _CUPTI in present:
        yield f"{_between(_CUPTI, 'hits', counts_events=True)} = 0"


def _collector_of(shape: Shape) -> str | None:
    if shape.kind == "gpu_api" and not shape.probe:
        return _CUPTI
    return COLLECTORS.get(shape.kind)


def _hit_costs(sources: Sequence[Source], shapes: Iterable[Shape]) -> dict[int, int]:
    """Returns what each event of a shape costs, by the shape's id."""
    by_kind = {
        (index, probe.kind): probe
        for index, source in enumerate(sources)
        for probe in source.probes
        if probe.id is None and probe.hit_cost_ns
    }
    probes: dict[int, Probe | None] = {
        shape.id: shape.probe or by_kind.get((shape.source, shape.kind)) for shape in shapes
    }
    return {shape: (probe and probe.hit_cost_ns) or 0 for shape, probe in probes.items()}


def _lacks_totals(capture: Capture) -> bool:
    kinds = ", ".join(f"'{kind}'" for kind in COLLECTORS)
    query = f"SELECT 1 FROM event_rows WHERE probe_ns IS NULL AND kind IN ({kinds}) LIMIT 1"
    return capture.database.execute(query).fetchone() is not None


def _unseen_sources(sources: Sequence[Source], shapes: Iterable[Shape]) -> dict[str, list[int]]:
    """Returns, by collector, the sources in which its hits cannot be counted from its events."""
    names: dict[tuple[int, str], set[str]] = {}
    for shape in shapes:
        names.setdefault((shape.source, shape.kind), set()).add(shape.name)
    unseen: dict[str, list[int]] = {}
    for index, source in enumerate(sources):
        # An older capture says what a span's own probes cost, but not what they add to another's.
        uncosted = {
            COLLECTORS[probe.kind]
            for probe in source.probes
            if probe.kind in ("function", "python", "nvtx")
            and probe.hit_cost_ns is None
            and len(names.get((index, probe.kind), ())) > 1
        }
        with_drops = {
            COLLECTORS[kind] for kind in COLLECTORS if source.dropped and (index, kind) in names
        }
        for collector in unseen_collectors(source) | uncosted | with_drops:
            unseen.setdefault(collector, []).append(index)
    return unseen


def _at_instant(collector: str, counts_events: bool) -> str:
    own = f"FILTER (collector = '{collector}')"
    totals = (
        f", min(probe_hits) {own} AS {collector}_total_hits"
        f", min(probe_ns) {own} AS {collector}_total_ns"
    )
    events = (
        f", count(*) {own} AS {collector}_here_hits"
        f", coalesce(sum(hit_ns) {own}, 0)::BIGINT AS {collector}_here_ns"
    )
    return totals + events if counts_events else totals


def _running(collector: str) -> str:
    return "".join(
        f", (sum({collector}_here_{unit}) OVER so_far)::BIGINT AS {collector}_so_far_{unit}"
        for unit in ("hits", "ns")
    )


def _has_totals(collector: str) -> str:
    """Totals that fall have started afresh, as when a thread's id was used again."""
    return f"coalesce(at_end.{collector}_total_hits >= at_start.{collector}_total_hits, false)"


def _between(collector: str, unit: str, counts_events: bool) -> str:
    """SQL for a collector's hits, or their ns. Its totals include the start, its events do not."""
    by_totals = f"at_end.{collector}_total_{unit} - at_start.{collector}_total_{unit}"
    by_events = (
        f"greatest(at_end.{collector}_so_far_{unit} - at_end.{collector}_here_{unit}"
        f" - at_start.{collector}_so_far_{unit}, 0)"
    )
    return f"if({_has_totals(collector)}, {by_totals}, {by_events if counts_events else 0})"
