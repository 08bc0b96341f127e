"""Which rank keeps the others waiting, by the time that they lose in all.

Only durations are compared, so the ranks may be on any hosts.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from xprobe.analysis.measure.results import Measurement, Straggler
from xprobe.capture.database import Database, create_table, fetch_rows
from xprobe.capture.statements import Statements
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
# Smaller differences are noise: of the others' time in the span, and of the longest total of any.
_LEAST_DIFFERENCE, _LEAST_SHARE = 0.1, 0.02
_LEAST_COUNT = 3
_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class _Time:
    """One rank's time in one span."""

    rank: int
    count: int
    total_ns: int
    p50_ns: int
    interquartile_ns: float
    variance: float
    first_ns: int

    @property
    def p50_error_ns(self) -> float:
        """The median's standard error is about this, and a few stalls do not move it."""
        return self.interquartile_ns / math.sqrt(max(self.count, 1))


@dataclass(frozen=True)
class _Outlier:
    """The rank whose time in a span points to it most, beside the middle one of the others."""

    kind: str
    name: str
    own: _Time
    others: _Time
    is_collective: bool

    @property
    def excess_ns(self) -> int:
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
        """Where every rank stalls now and then, one will have the most by chance."""
        calmer = min(self.own, self.others, key=lambda each: each.variance)
        error_ns = math.sqrt(2 * calmer.count * calmer.variance)
        is_notable = self.excess_ns > _LEAST_DIFFERENCE * self.others.total_ns
        shows_in_totals = self.excess_ns > _STANDARD_ERRORS * error_ns
        return is_notable and (shows_in_totals or self.shows_in_medians)

    @property
    def is_only_at_start(self) -> bool:
        """Ranks start and warm up at different times, and the first collective waits that out."""
        own_ns, others_ns = (each.total_ns - each.first_ns for each in (self.own, self.others))
        return self.is_collective and others_ns - own_ns <= _LEAST_DIFFERENCE * others_ns

    @property
    def trust(self) -> int:
        """A collective says most about who is late, and a whole step least."""
        if self.is_collective:
            return 2
        return 0 if _STEP.match(self.name.rpartition(":")[2]) else 1


def find_straggler(database: Database, numbered: Mapping[int, Measurement]) -> Straggler | Notice:
    """Names the straggler, or says why not. The view `measured` must be that of `numbered`."""
    spans = _times_by_span(database, numbered)
    shared = {
        label: often
        for label, times in spans.items()
        if len(often := [each for each in times if each.count >= _LEAST_COUNT]) > 1
    }
    if not shared:
        return _no_straggler(
            f"that takes a span that two ranks ran {_LEAST_COUNT} times each. Ranks come from the "
            "variables of torchrun, MPI or Slurm"
        )
    longest = max(shared.values(), key=lambda times: max(each.total_ns for each in times))
    totals_ns = (each.total_ns for times in spans.values() if len(times) > 1 for each in times)
    least_ns = _LEAST_SHARE * max(totals_ns)
    found = [
        outlier
        for label, times in _comparable(spans, shared, longest).items()
        if (outlier := _outlier(*label, times)) and outlier.excess_ns >= least_ns
    ]
    # A span that is rare, or that one rank alone runs, may be in the background. It counts only
    # where a shared span shows that time was lost.
    lost_ns = max((each.excess_ns for each in found if _is_shared(each)), default=0)
    if not lost_ns:
        return _no_straggler(
            "no rank's total is 10% off the others', beyond noise, in work that takes a notable "
            "time. Ranks that wait for each other take equally long over a step, so select the "
            "work within it"
        )
    found = [each for each in found if lost_ns / 2 < each.excess_ns <= 2 * lost_ns]
    first, *rest = sorted(found, key=lambda each: (each.trust, each.excess_ns), reverse=True)
    for rival in rest:
        if rival.trust == first.trust and rival.own.rank != first.own.rank:
            return _no_straggler(
                f"{shorten(first.name, 60)} points to rank {first.own.rank}, and "
                f"{shorten(rival.name, 60)} to rank {rival.own.rank}. One of those may be a wait "
                "for the other: select the work alone"
            )
    return _straggler(_where_time_goes(first, found))


def _times_by_span(
    database: Database, numbered: Mapping[int, Measurement]
) -> dict[tuple[str, str], list[_Time]]:
    """A profiler's own bookkeeping, such as kineto.trace, and scheduling are no rank's work."""
    indexes: dict[tuple[str, str], int] = {}
    rows = [
        (number, indexes.setdefault((each.kind, each.name), len(indexes)))
        for number, each in numbered.items()
        if each.kind not in ("sched", "kineto.trace")
    ]
    create_table(database, "spans_of_rows", {"number": "BIGINT", "span": "BIGINT"}, rows)
    labels = list(indexes)
    spans: dict[tuple[str, str], list[_Time]] = {}
    for index, *figures in fetch_rows(database, statement("rank_totals")):
        spans.setdefault(labels[index], []).append(_Time(*figures))
    return spans


def _comparable(
    spans: Mapping[tuple[str, str], list[_Time]],
    shared: Mapping[tuple[str, str], list[_Time]],
    longest: list[_Time],
) -> dict[tuple[str, str], list[_Time]]:
    """Totals compare as they are if the ranks ran about as many steps, going by the longest span.

    Otherwise the recordings differ in length, and each rank counts as many instances as the fewest.
    """
    steps = [each.count for each in longest]
    if max(steps) - min(steps) > _LEAST_SHARE * min(steps):
        return {label: _cut_to_fewest(times) for label, times in shared.items()}
    never = {each.rank: _Time(each.rank, 0, 0, 0, 0, 0, 0) for each in longest}
    return {
        label: [*(never | {each.rank: each for each in times if each.rank in never}).values()]
        for label, times in spans.items()
    }


def _cut_to_fewest(times: list[_Time]) -> list[_Time]:
    fewest = min(each.count for each in times)
    return [
        replace(each, count=fewest, total_ns=each.total_ns * fewest // each.count) for each in times
    ]


def _outlier(kind: str, name: str, times: list[_Time]) -> _Outlier | None:
    is_collective = bool(_COLLECTIVE.search(name))
    if is_collective:
        # A rank with fewer is in other groups, or was not recorded throughout.
        times = [each for each in times if each.count >= _LEAST_COUNT]
        times = _cut_to_fewest(times) if times else []
    if len(times) < 2 or (not is_collective and _WAIT.search(name)):
        return None
    odd, *others = sorted(times, key=lambda each: each.total_ns, reverse=not is_collective)
    outlier = _Outlier(kind, name, odd, others[len(others) // 2], is_collective)
    return outlier if outlier.is_beyond_noise and not outlier.is_only_at_start else None


def _is_shared(outlier: _Outlier) -> bool:
    return min(outlier.own.count, outlier.others.count) >= _LEAST_COUNT


def _where_time_goes(first: _Outlier, found: list[_Outlier]) -> _Outlier:
    """Where a rank loses the time says more than where the others wait for it.

    Of spans that hold about as much of the loss, the shortest is the innermost.
    """
    own = [each for each in found if each.own.rank == first.own.rank and not each.is_collective]
    most_ns = max((each.excess_ns for each in own), default=0)
    holders = [each for each in own if each.excess_ns >= 0.9 * most_ns]
    return min(holders, key=lambda each: each.own.total_ns, default=first)


def _straggler(outlier: _Outlier) -> Straggler:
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
