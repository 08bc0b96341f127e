"""How much of each latency is the probes that measured it, and what a reader is told of that."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from xprobe.analysis.measure.cheaper import Cheaper
from xprobe.analysis.measure.probe_hits import COLLECTORS, Cost, count_hits, unseen_collectors
from xprobe.analysis.measure.results import Measurement
from xprobe.analysis.shapes import Shapes
from xprobe.capture.source import Source
from xprobe.capture.store import Capture
from xprobe.events import Headline, Notice, Summary
from xprobe.kinds import kinds_where
from xprobe.notices import NoticeCode
from xprobe.text import counted, listing, shorten
from xprobe.units import format_duration

# The probes are worth a warning once they are this much of a latency, and a headline from this.
_NOTABLE_SHARE, _MOST = 0.25, 0.5
# The spans that can have other probes inside them. A syscall's cannot.
_NESTING_KINDS = ("pair", *kinds_where(lambda kind: kind.can_enclose))
_OWN_HITS = 2


@dataclass(frozen=True)
class _Costed:
    measurement: Measurement
    cost: Cost

    @property
    def median_share(self) -> float:
        """A summary's typical cost is a mean, which says nothing about the median."""
        if self.measurement.approximate:
            return 0
        return self.cost.typical_ns / max(abs(self.measurement.latency_ns.p50 or 0), 1)

    @property
    def share(self) -> float:
        """The total matters too: the slow instances may be those with many hits inside."""
        total_share = self.cost.total_ns / max(abs(self.measurement.latency_ns.total), 1)
        return max(self.median_share, total_share)

    @property
    def may_hold_hits(self) -> bool:
        return self.cost.typical_hits > _OWN_HITS or not self.cost.is_complete or self._has_tail

    @property
    def _has_tail(self) -> bool:
        return self.cost.total_ns > 2 * self.cost.typical_ns * self.measurement.count


def assess_probe_cost(
    capture: Capture, shapes: Shapes, numbered: Mapping[int, Measurement]
) -> list[Notice]:
    """Adds the hits inside each measurement to its own probes' cost, and returns the warnings.

    The view `measured` must hold those measurements.
    """
    probes = [probe for source in capture.sources for probe in source.probes]
    if not any(probe.probe_cost_ns or probe.hit_cost_ns for probe in probes):
        return []
    own_costs = {
        number: each.probe_cost_ns or 0
        for number, each in numbered.items()
        if each.count and each.kind in _NESTING_KINDS
    }
    are_spans = not any(each.from_selector for each in numbered.values())
    costs = count_hits(capture, shapes.all, own_costs, are_spans) if own_costs else {}
    costed = [_Costed(each, costs.get(number) or _own(each)) for number, each in numbered.items()]
    fired = {(shape.kind, shape.name) for shape in shapes.all}
    return _conclude(costed, Cheaper(capture.sources, fired))


def assess_summaries(
    measured: Sequence[tuple[Measurement, Summary]], source: Source
) -> list[Notice]:
    """Does the same for `--aggregate`, where the typical cost is the mean."""
    collectors = {COLLECTORS.get(probe.kind, "") for probe in source.probes if probe.hit_cost_ns}
    collectors |= unseen_collectors(source)
    costed = []
    for measurement, summary in measured:
        cost = _own(measurement)
        if measurement.kind in _NESTING_KINDS and summary.count:
            total_ns = max(summary.probe_ns or 0, cost.total_ns)
            cost = Cost(
                typical_ns=round(total_ns / summary.count),
                typical_hits=round((summary.probe_hits or summary.count) / summary.count) + 1,
                total_ns=total_ns,
                is_complete=summary.probe_ns is not None
                and collectors <= {COLLECTORS[measurement.kind]},
            )
        costed.append(_Costed(measurement, cost))
    fired = {(each.kind, each.name) for each, _ in measured}
    return _conclude(costed, Cheaper([source], fired))


def _own(measurement: Measurement) -> Cost:
    cost_ns = measurement.probe_cost_ns or 0
    return Cost(cost_ns, _OWN_HITS, cost_ns * measurement.count, is_complete=True)


def _conclude(costed: Sequence[_Costed], cheaper: Cheaper) -> list[Notice]:
    probed = [each for each in costed if each.measurement.count and each.cost.total_ns]
    for each in probed:
        if each.cost.is_complete:
            each.measurement.probe_cost_ns = each.cost.typical_ns
            each.measurement.probe_hits = each.cost.typical_hits
        else:
            each.measurement.probe_cost_ns = None
    probed.sort(key=lambda each: (-each.measurement.latency_ns.total, each.measurement.name))
    return list(_warnings(probed, cheaper))


def _warnings(probed: Sequence[_Costed], cheaper: Cheaper) -> Iterator[Notice]:
    advise = partial(_advice, cheaper)
    if mostly := [each for each in probed if each.share > _MOST]:
        names = _names(mostly)
        message = (
            f"Most of the latency of {listing(names)} is the probes' own cost: "
            f"{_figures(mostly[0], len(mostly) > 1)}. {advise(mostly)}"
        )
        yield Headline(code=NoticeCode.PROBE_COST, message=message, names=names)
    if notable := [each for each in probed if _NOTABLE_SHARE <= each.share <= _MOST]:
        names = _names(notable)
        message = (
            f"A quarter or more of the latency of {listing(names)} is the probes' own cost, which "
            f"is never subtracted: {_figures(notable[0], len(notable) > 1)}. {advise(notable)}"
        )
        yield Notice(code=NoticeCode.PROBE_COST, message=message, names=names)
    uncounted = [
        each
        for each in probed
        if not each.cost.is_complete
        and each.share < _NOTABLE_SHARE
        and cheaper.has_unseen_neighbours(each.measurement)
    ]
    if uncounted:
        names = _names(uncounted)
        message = (
            f"The latency of {listing(names)} includes the cost of any other probes inside it, "
            f"which could not all be counted. {advise(uncounted)}"
        )
        yield Notice(code=NoticeCode.NESTED_PROBES, message=message, names=names)


def _names(costed: Sequence[_Costed]) -> list[str]:
    return list(dict.fromkeys(each.measurement.name for each in costed))


def _figures(costed: _Costed, is_one_of_several: bool) -> str:
    measurement, cost = costed.measurement, costed.cost
    about = "about" if cost.is_complete else "at least"
    latency = measurement.latency_ns
    if costed.median_share >= costed.share or costed.median_share > _MOST:
        cost_ns, which, latency_ns = float(cost.typical_ns), "median", abs(latency.p50 or 0)
    else:
        cost_ns, which = cost.total_ns / measurement.count, "mean"
        latency_ns = abs(latency.total) // measurement.count
    part = "about all" if cost_ns >= latency_ns else f"{about} {format_duration(cost_ns)}"
    text = f"{part} of a {which} of {format_duration(latency_ns)}"
    if is_one_of_several:
        text += f" for {shorten(measurement.name)}"
    if which == "median" and cost.typical_hits > _OWN_HITS:
        text += f", from {counted(cost.typical_hits, 'probe hit')}"
    return text


def _advice(cheaper: Cheaper, costed: Sequence[_Costed]) -> str:
    for each in costed:
        if each.may_hold_hits and (flags := cheaper.alone(each.measurement)):
            which = shorten(each.measurement.name) if costed[1:] else "it"
            return f"For a truer figure, record {which} with no other probe: {flags}"
    if flags := cheaper.sampling(costed[0].measurement):
        return f"Time a longer span, or see where the time goes with no probes: {flags}"
    return "Time a longer span."
