"""Which rank keeps the others waiting. Only durations are compared, so hosts may differ."""

import re
from statistics import median_low

from xprobe.analysis.results import Measurement, MeasureResult, Straggler
from xprobe.events import Notice

# Ranks leave a collective together, so the last to arrive spends the least time in it.
_COLLECTIVE = re.compile(
    r"all_?(reduce|gather|to_?all)|reduce_?scatter|barrier|nccl|rccl|gloo|c10d", re.IGNORECASE
)
# Time in these may well be time spent waiting for another rank. DDP does that in `backward`.
_WAIT = re.compile(r"wait|sync|recv|broadcast|bcast|backward|futex|poll|select", re.IGNORECASE)
# Smaller differences are noise: of the others' median, and of the longest total of any span.
_LEAST_DIFFERENCE, _LEAST_SHARE = 0.1, 0.02
_LEAST_COUNT = 3
_OTHER_KEYS = {"pid", "tid", "device", "stream", "depth", "range"}


def name_straggler(result: MeasureResult) -> None:
    """Adds to a result that is split by rank either the straggler, or why it names none."""
    spans: dict[tuple[str, str], list[Measurement]] = {}
    for each in result.measurements:
        if each.rank is not None and each.count >= _LEAST_COUNT:
            spans.setdefault((each.kind, each.name), []).append(each)
    shared = [rows for rows in spans.values() if len(rows) > 1 and rows[0].kind != "sched"]
    if not shared or any(getattr(shared[0][0], key) is not None for key in _OTHER_KEYS):
        why = (
            f"that takes a span that two ranks ran {_LEAST_COUNT} times each, split by rank alone. "
            "Ranks come from the variables of torchrun, MPI or Slurm"
        )
    else:
        least_ns = _LEAST_SHARE * max(each.latency_ns.total for rows in shared for each in rows)
        found = [each for each in map(_outlier, shared) if each and each.excess_ns >= least_ns]
        found.sort(key=lambda each: each.excess_ns, reverse=True)
        rivals = [
            each
            for each in found
            if each.rank != found[0].rank and 2 * each.excess_ns > found[0].excess_ns
        ]
        if found and not rivals:
            # Where it loses the time says more than where the others wait for it.
            own = (each for each in found if each.rank == found[0].rank)
            result.straggler = next((each for each in own if each.evidence == "slowest"), found[0])
            return
        why = (
            "no rank's median is 10% off the others' in work that takes a notable time. Ranks "
            "that wait for each other take equally long over a step, so select the work within it"
        )
        if rivals:
            why = (
                f"{found[0].name} points to rank {found[0].rank}, and {rivals[0].name} to rank "
                f"{rivals[0].rank}. One of those may be a wait for the other: select the work alone"
            )
    result.warnings.append(Notice(code="NO_STRAGGLER", message=f"No straggler is named: {why}."))


def _outlier(rows: list[Measurement]) -> Straggler | None:
    kind, name = rows[0].kind, rows[0].name
    is_collective = bool(_COLLECTIVE.search(name))
    if not is_collective and _WAIT.search(name):
        return None
    ordered = sorted(rows, key=_median, reverse=not is_collective)
    odd, others_ns = ordered[0], median_low(map(_median, ordered[1:]))
    difference_ns = abs(_median(odd) - others_ns)
    if not difference_ns or difference_ns < _LEAST_DIFFERENCE * others_ns:
        return None
    assert odd.rank is not None
    return Straggler(
        rank=odd.rank,
        kind=kind,
        name=name,
        evidence="waits_least" if is_collective else "slowest",
        p50_ns=_median(odd),
        others_p50_ns=others_ns,
        excess_ns=difference_ns * min(each.count for each in rows),
    )


def _median(row: Measurement) -> int:
    return row.latency_ns.p50 or 0
