"""Works out how much of each latency is the cost of the probes that measured it, and warns of
it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from xprobe.analysis.groups import EventGroups
from xprobe.analysis.measure.probe_advice import ProbeAdvice
from xprobe.analysis.measure.probe_hits import COLLECTORS, Cost, count_hits, unseen_collectors
from xprobe.analysis.measure.results import Measurement
from xprobe.analysis.measure.statistics import Measured
from xprobe.capture.source import Source
from xprobe.common_notices import Headline
from xprobe.events import Notice, Summary
from xprobe.kinds import kinds_where
from xprobe.notices import NoticeCode
from xprobe.text import counted, listing, shorten
from xprobe.units import format_duration

# The probes' cost gets a notice from the first of these shares of a latency, and a headline from
# the second.
_NOTABLE_SHARE = 0.25
_HEADLINE_SHARE = 0.5
# These spans can have other probes inside them, which a syscall's cannot.
_NESTING_KINDS = ("pair", *kinds_where(lambda kind: kind.can_enclose))
# Every instance has a hit at its start and one at its end.
_OWN_HITS = 2


@dataclass(frozen=True)
class _Costed:
    """Holds a measurement with the cost of the probes in it."""

    measurement: Measurement
    cost: Cost

    @property
    def median_share(self) -> float:
        """Returns the probes' share of the median latency.

        That is 0 for a summary, whose typical cost is a mean and says nothing about the median.
        """
        if self.measurement.approximate:
            return 0
        return self.cost.typical_ns / max(abs(self.measurement.latency_ns.p50 or 0), 1)

    @property
    def share(self) -> float:
        """Returns the probes' share of the median or of the total, whichever is larger.

        The total matters too, as the slow instances may be those with many hits inside.
        """
        total_share = self.cost.total_ns / max(abs(self.measurement.latency_ns.total), 1)
        return max(self.median_share, total_share)

    @property
    def may_hold_hits(self) -> bool:
        """Says whether other probes than its own two may have been hit inside an instance."""
        return self.cost.typical_hits > _OWN_HITS or not self.cost.is_complete or self._has_tail

    @property
    def _has_tail(self) -> bool:
        """Says whether the instances cost far more on average than the typical one does."""
        return self.cost.total_ns > 2 * self.cost.typical_ns * self.measurement.count


def assess_probe_cost(groups: EventGroups, measured: Measured) -> list[Notice]:
    """Sets each measurement's probe cost to include the hits inside it, and returns the notices."""
    sources = groups.capture.sources
    probes = [probe for source in sources for probe in source.probes]
    if not any(probe.probe_cost_ns or probe.hit_cost_ns for probe in probes):
        return []
    own_costs = {
        number: measurement.probe_cost_ns or 0
        for number, measurement in measured.by_number.items()
        if measurement.count and measurement.kind in _NESTING_KINDS
    }
    costs = count_hits(groups, measured, own_costs) if own_costs else {}
    costed = [
        _Costed(measurement, costs.get(number) or _own_cost(measurement))
        for number, measurement in measured.by_number.items()
    ]
    fired = {(group.kind, group.name) for group in groups.all}
    return _conclude(costed, ProbeAdvice(sources, fired))


def assess_summaries(
    measured: Sequence[tuple[Measurement, Summary]], source: Source
) -> list[Notice]:
    """Does what `assess_probe_cost` does for `--aggregate`, where the typical cost is the mean."""
    collectors = {COLLECTORS.get(probe.kind, "") for probe in source.probes if probe.hit_cost_ns}
    collectors |= unseen_collectors(source)
    costed = []
    for measurement, summary in measured:
        cost = _own_cost(measurement)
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
    fired = {(measurement.kind, measurement.name) for measurement, _ in measured}
    return _conclude(costed, ProbeAdvice([source], fired))


def _own_cost(measurement: Measurement) -> Cost:
    """Returns the cost of a measurement's own two probes alone."""
    cost_ns = measurement.probe_cost_ns or 0
    return Cost(cost_ns, _OWN_HITS, cost_ns * measurement.count, is_complete=True)


def _conclude(costed: Sequence[_Costed], advice: ProbeAdvice) -> list[Notice]:
    """Writes each cost into its measurement, or null if it is incomplete. Returns the notices."""
    probed = [row for row in costed if row.measurement.count and row.cost.total_ns]
    for row in probed:
        if row.cost.is_complete:
            row.measurement.probe_cost_ns = row.cost.typical_ns
            row.measurement.probe_hits = row.cost.typical_hits
        else:
            row.measurement.probe_cost_ns = None
    probed.sort(key=lambda row: (-row.measurement.latency_ns.total, row.measurement.name))
    return list(_warnings(probed, advice))


def _warnings(probed: Sequence[_Costed], advice: ProbeAdvice) -> Iterator[Notice]:
    advise = partial(_advice_text, advice)
    if mostly := [row for row in probed if row.share > _HEADLINE_SHARE]:
        names = _names(mostly)
        message = (
            f"Most of the latency of {_labels(mostly, probed)} is the probes' own cost: "
            f"{_figures(mostly[0], len(mostly) > 1)}. {advise(mostly)}"
        )
        yield Headline(code=NoticeCode.PROBE_COST, message=message, names=names)
    if notable := [row for row in probed if _NOTABLE_SHARE <= row.share <= _HEADLINE_SHARE]:
        names = _names(notable)
        message = (
            f"A quarter or more of the latency of {_labels(notable, probed)} is the probes' own "
            f"cost, which is never subtracted: {_figures(notable[0], len(notable) > 1)}. "
            f"{advise(notable)}"
        )
        yield Notice(code=NoticeCode.PROBE_COST, message=message, names=names)
    uncounted = [
        row
        for row in probed
        if not row.cost.is_complete
        and row.share < _NOTABLE_SHARE
        and advice.has_unseen_neighbours(row.measurement)
    ]
    if uncounted:
        names = _names(uncounted)
        message = (
            f"The latency of {listing(names)} includes the cost of any other probes inside it, "
            f"which could not all be counted. {advise(uncounted)}"
        )
        yield Notice(code=NoticeCode.NESTED_PROBES, message=message, names=names)


def _names(costed: Sequence[_Costed]) -> list[str]:
    return list(dict.fromkeys(row.measurement.name for row in costed))


def _labels(some: Sequence[_Costed], every: Sequence[_Costed]) -> str:
    """Lists some rows, with their values where other rows of that name are not among them."""
    others = Counter(row.measurement.name for row in every)
    others.subtract(row.measurement.name for row in some)
    rows = (row.measurement for row in some)
    return listing(list(dict.fromkeys(row.label if others[row.name] else row.name for row in rows)))


def _figures(costed: _Costed, is_one_of_several: bool) -> str:
    """Words a cost beside the median or the mean latency, whichever shows it better."""
    measurement, cost = costed.measurement, costed.cost
    about = "about" if cost.is_complete else "at least"
    latency = measurement.latency_ns
    if costed.median_share >= costed.share or costed.median_share > _HEADLINE_SHARE:
        cost_ns, which, latency_ns = float(cost.typical_ns), "median", abs(latency.p50 or 0)
    else:
        cost_ns, which = cost.total_ns / measurement.count, "mean"
        latency_ns = abs(latency.total) // measurement.count
    part = "about all" if cost_ns >= latency_ns else f"{about} {format_duration(cost_ns)}"
    text = f"{part} of a {which} of {format_duration(latency_ns)}"
    if is_one_of_several:
        text += f" for {shorten(measurement.label)}"
    if which == "median" and cost.typical_hits > _OWN_HITS:
        text += f", from {counted(cost.typical_hits, 'probe hit')}"
    return text


def _advice_text(advice: ProbeAdvice, costed: Sequence[_Costed]) -> str:
    """Proposes the best way to a truer figure for these measurements."""
    for row in costed:
        if row.may_hold_hits and (flags := advice.alone(row.measurement)):
            which = shorten(row.measurement.name) if len(costed) > 1 else "it"
            return f"For a truer figure, record {which} with no other probe: {flags}"
    if flags := advice.sampling(costed[0].measurement):
        return f"Time a longer span, or see where the time goes with no probes: {flags}"
    return "Time a longer span."
