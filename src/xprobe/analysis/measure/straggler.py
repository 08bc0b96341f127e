"""Finds the rank that keeps the others waiting, by the time that they lose in all.

Only durations are compared, so the ranks may be on any hosts.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from xprobe.analysis.groups import EventGroups
from xprobe.analysis.measure.results import Straggler
from xprobe.analysis.measure.statistics import Measured
from xprobe.analysis.relations import table_of_rows
from xprobe.capture.database import Statements, fetch_rows
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.text import shorten
from xprobe.units import format_duration

statement = Statements(__file__)

# Ranks leave a collective together, so the last to arrive spends the least time in it.
_COLLECTIVE = re.compile(
    r"all_?(reduce|gather|to_?all)|reduce_?scatter|barrier|nccl|rccl|gloo|c10d", re.IGNORECASE
)
# Time in these may well be time spent waiting for another rank. DDP does that in `backward`, and
# so does a call that reads a value from a GPU whose stream is held up in a collective.
_WAIT = re.compile(
    r"wait|(?<!a)sync|recv|broadcast|bcast|backward|futex|poll|yield|(event|stream)query|\bp?mpi_"
    r"|(?<!aten::)\bp?select6?$|(cu|cuda|hip)memcpy|(aten::|tensor(base)?\.)"
    r"(item|_local_scalar_dense|is_nonzero|nonzero|tolist|cpu|to|_to_copy|copy_)$",
    re.IGNORECASE,
)
# A whole step holds its rank's waits as well as its work. A `DataLoaderIter` is no step.
_STEP = re.compile(r"(?!.*(load|fetch)).*(step|iter|epoch|train|main$)", re.IGNORECASE)
# A difference is noise if it is under this share of the other ranks' time in the span.
_LEAST_DIFFERENCE = 0.1
# It is also noise if it is under this share of the longest total of any span.
_LEAST_SHARE = 0.02
_LEAST_COUNT = 3
_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class _Time:
    """Holds the figures of one rank's time in one span."""

    rank: int
    count: int
    total_ns: int
    p50_ns: int
    interquartile_ns: float
    variance: float
    # The latency of its first instance.
    first_ns: int

    @property
    def p50_error_ns(self) -> float:
        """Estimates the median's standard error, in a way that a few stalls do not move."""
        return self.interquartile_ns / math.sqrt(max(self.count, 1))


@dataclass(frozen=True)
class _Outlier:
    """Holds the rank that looks latest in one span, beside the middle one of the other ranks."""

    kind: str
    name: str
    own: _Time
    others: _Time
    is_collective: bool

    @property
    def excess_ns(self) -> int:
        """Returns the time that the other ranks lose, going by the totals."""
        difference_ns = self.own.total_ns - self.others.total_ns
        return -difference_ns if self.is_collective else difference_ns

    @property
    def p50_excess_ns(self) -> int:
        difference_ns = self.own.p50_ns - self.others.p50_ns
        return -difference_ns if self.is_collective else difference_ns

    @property
    def shows_in_medians(self) -> bool:
        error_ns = math.hypot(self.own.p50_error_ns, self.others.p50_error_ns)
        least_ns = max(_LEAST_DIFFERENCE * self.others.p50_ns, _STANDARD_ERRORS * error_ns)
        return self.p50_excess_ns > least_ns

    @property
    def is_beyond_noise(self) -> bool:
        """Says whether the excess is more than chance would give.

        Where every rank stalls now and then, one will have the most by chance.
        """
        calmer = min(self.own, self.others, key=lambda time: time.variance)
        error_ns = math.sqrt(2 * calmer.count * calmer.variance)
        is_notable = self.excess_ns > _LEAST_DIFFERENCE * self.others.total_ns
        shows_in_totals = self.excess_ns > _STANDARD_ERRORS * error_ns
        return is_notable and (shows_in_totals or self.shows_in_medians)

    @property
    def is_only_at_start(self) -> bool:
        """Says whether the others wait only in the first instance of a collective.

        Ranks start and warm up at different times, and the first collective waits that out.
        """
        own_ns = self.own.total_ns - self.own.first_ns
        others_ns = self.others.total_ns - self.others.first_ns
        return self.is_collective and others_ns - own_ns <= _LEAST_DIFFERENCE * others_ns

    @property
    def trust(self) -> int:
        """Rates the span as evidence of who is late: a collective most, and a whole step least."""
        if self.is_collective:
            return 2
        return 0 if _STEP.match(self.name.rpartition(":")[2]) else 1


def find_straggler(
    groups: EventGroups, measured: Measured, is_filtered: bool = False
) -> Straggler | Notice:
    """Returns the straggler, or a notice that says why none is named."""
    if is_filtered:
        return _no_straggler(
            "--where leaves out some of each rank's time, so their totals do not say who is late"
        )
    spans = _times_by_span(groups, measured)
    # A span is shared if at least two ranks ran it often enough to compare.
    shared = {}
    for label, times in spans.items():
        often = [time for time in times if time.count >= _LEAST_COUNT]
        if len(often) > 1:
            shared[label] = often
    if not shared:
        return _no_straggler(
            f"that takes a span that two ranks ran {_LEAST_COUNT} times each. Ranks come from the "
            "variables of torchrun, MPI or Slurm"
        )
    longest = max(shared.values(), key=lambda times: max(time.total_ns for time in times))
    totals_ns = (time.total_ns for times in spans.values() if len(times) > 1 for time in times)
    least_ns = _LEAST_SHARE * max(totals_ns)
    found = [
        outlier
        for label, times in _comparable(spans, shared, longest).items()
        if (outlier := _outlier(*label, times)) and outlier.excess_ns >= least_ns
    ]
    # A span that is rare, or that one rank alone runs, may be in the background. It counts only
    # where a shared span shows that time was lost.
    lost_ns = max((outlier.excess_ns for outlier in found if _is_shared(outlier)), default=0)
    if not lost_ns:
        return _no_straggler(
            "no rank's total is 10% off the others', beyond noise, in work that takes a notable "
            "time. Ranks that wait for each other take equally long over a step, so select the "
            "work within it"
        )
    found = [outlier for outlier in found if lost_ns / 2 < outlier.excess_ns <= 2 * lost_ns]
    first, *rest = sorted(
        found, key=lambda outlier: (outlier.trust, outlier.excess_ns), reverse=True
    )
    for rival in rest:
        if rival.trust == first.trust and rival.own.rank != first.own.rank:
            return _no_straggler(
                f"{shorten(first.name, 60)} points to rank {first.own.rank}, and "
                f"{shorten(rival.name, 60)} to rank {rival.own.rank}. One of those may be a wait "
                "for the other: select the work alone"
            )
    return _straggler(_where_time_goes(first, found))


def _times_by_span(groups: EventGroups, measured: Measured) -> dict[tuple[str, str], list[_Time]]:
    """Maps the kind and name of each span to the time that each rank spent in it.

    A profiler's own bookkeeping, such as kineto.trace, and scheduling are no rank's work.
    """
    database = groups.capture.database
    indexes: dict[tuple[str, str], int] = {}
    rows = []
    for number, measurement in measured.by_number.items():
        if measurement.kind not in ("sched", "kineto.trace"):
            index = indexes.setdefault((measurement.kind, measurement.name), len(indexes))
            rows.append((number, index))
    columns = {"number": "BIGINT", "span": "BIGINT"}
    query = statement(
        "rank_totals",
        instances=measured.instances,
        groups=groups.table,
        spans_of_rows=table_of_rows(database, "spans_of_rows", columns, rows),
    )
    labels = list(indexes)
    spans: dict[tuple[str, str], list[_Time]] = {}
    for index, *figures in fetch_rows(database, query):
        spans.setdefault(labels[index], []).append(_Time(*figures))
    return spans


def _comparable(
    spans: Mapping[tuple[str, str], list[_Time]],
    shared: Mapping[tuple[str, str], list[_Time]],
    longest: list[_Time],
) -> dict[tuple[str, str], list[_Time]]:
    """Returns the ranks' times in each span, adjusted so that their totals can be compared.

    `longest` is the span with the largest total. If the ranks ran it about equally often, the
    totals stand as they are. Otherwise the recordings differ in length, and each rank counts only
    as many instances as the rank with the fewest.
    """
    steps = [time.count for time in longest]
    if max(steps) - min(steps) > _LEAST_SHARE * min(steps):
        return {label: _cut_to_fewest(times) for label, times in shared.items()}
    never = {time.rank: _Time(time.rank, 0, 0, 0, 0, 0, 0) for time in longest}
    comparable = {}
    for label, times in spans.items():
        ran = {time.rank: time for time in times}
        comparable[label] = [ran.get(rank, no_time) for rank, no_time in never.items()]
    return comparable


def _cut_to_fewest(times: list[_Time]) -> list[_Time]:
    """Scales each rank's total down to the smallest count that any of them has."""
    fewest = min(time.count for time in times)
    return [
        replace(time, count=fewest, total_ns=time.total_ns * fewest // time.count) for time in times
    ]


def _outlier(kind: str, name: str, times: list[_Time]) -> _Outlier | None:
    """Returns the rank that looks late in one span, if any does beyond noise."""
    is_collective = bool(_COLLECTIVE.search(name))
    if is_collective:
        # A rank with fewer is in other groups, or was not recorded throughout.
        times = [time for time in times if time.count >= _LEAST_COUNT]
        times = _cut_to_fewest(times) if times else []
    if len(times) < 2 or (not is_collective and _WAIT.search(name)):
        return None
    odd, *others = sorted(times, key=lambda time: time.total_ns, reverse=not is_collective)
    outlier = _Outlier(kind, name, odd, others[len(others) // 2], is_collective)
    return outlier if outlier.is_beyond_noise and not outlier.is_only_at_start else None


def _is_shared(outlier: _Outlier) -> bool:
    """Says whether both the outlier and the other ranks ran the span often enough to compare."""
    return min(outlier.own.count, outlier.others.count) >= _LEAST_COUNT


def _where_time_goes(first: _Outlier, found: list[_Outlier]) -> _Outlier:
    """Returns the span in which the rank of `first` loses its time, or else `first` itself.

    That says more than the span in which the others wait. Of spans that hold about as much of the
    loss, the shortest is the innermost.
    """
    own = [
        outlier
        for outlier in found
        if outlier.own.rank == first.own.rank and not outlier.is_collective
    ]
    most_ns = max((outlier.excess_ns for outlier in own), default=0)
    holders = [outlier for outlier in own if outlier.excess_ns >= 0.9 * most_ns]
    return min(holders, key=lambda outlier: outlier.own.total_ns, default=first)


def _straggler(outlier: _Outlier) -> Straggler:
    """Puts an outlier into words."""
    own, others, name = outlier.own, outlier.others, shorten(outlier.name, 100)
    own_time, others_time = format_duration(own.total_ns), format_duration(others.total_ns)
    if outlier.is_collective:
        how = f"It is the last to reach {name}, where it spends {own_time} and they {others_time}"
    else:
        how = f"It spends {own_time} in {name}, and they {others_time}"
    if not others.count:
        detail = "they never run it"
    elif 2 * outlier.p50_excess_ns * own.count >= outlier.excess_ns:
        own_p50, others_p50 = format_duration(own.p50_ns), format_duration(others.p50_ns)
        detail = f"its median is {own_p50}, and theirs {others_p50}"
    elif own.count > (1 + _LEAST_DIFFERENCE) * others.count:
        detail = f"it runs that {own.count:,} times, and they {others.count:,}"
    elif outlier.is_collective:
        detail = "they wait in only some of the calls, so the medians hardly show it"
    else:
        detail = "it stalls now and then, so the medians hardly show it"
    return Straggler(
        rank=own.rank,
        kind=outlier.kind,
        name=outlier.name,
        evidence="waits_least" if outlier.is_collective else "slowest",
        p50_ns=own.p50_ns,
        others_p50_ns=others.p50_ns,
        excess_ns=outlier.excess_ns,
        text=f"the others lose {format_duration(outlier.excess_ns)} in all. {how}: {detail}.",
    )


def _no_straggler(why: str) -> Notice:
    return Notice(code=NoticeCode.NO_STRAGGLER, message=f"No straggler is named: {why}.")
