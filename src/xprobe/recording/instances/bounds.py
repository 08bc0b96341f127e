"""States how much the aggregator keeps, and words what it did to the figures to keep no more."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from xprobe.events import Summary
from xprobe.recording.instances.reading import XP
from xprobe.recording.options import Options
from xprobe.text import counted
from xprobe.values.limits import MOST_GROUPS


@dataclass(frozen=True)
class Bounds:
    """States how much the aggregator keeps."""

    groups: int = MOST_GROUPS
    open_span_bytes: int = 64 << 20
    open_key_bytes: int = 64 << 20
    # The events of a pair wait until no earlier one can come. This is over a second of the fastest.
    waiting_bytes: int = 256 << 20


def saturation(
    options: Options, bounds: Bounds, counts: Any, summaries: Sequence[Summary]
) -> Iterator[str]:
    """Says which of the bounds were met. `counts` is a `struct xp_aggregate_counts`."""
    keys, who = counts.keys, "xprobe" if options.following else "--aggregate"
    if rests := [summary for summary in summaries if summary.rest]:
        gathered = counted(sum(rest.count + rest.instants for rest in rests), "instance")
        sees = "sees in an interval" if options.following else "sees"
        yield (
            f"{who} has rows for the first {bounds.groups:,} names and groups that it {sees}, and "
            f"those are exact. It gathered {gathered} of later ones in rows for the rest. Split by "
            "something coarser, or narrow it with --where."
        )
    if counts.too_many_open_spans:
        yield (
            f"{who} keeps {_size(bounds.open_span_bytes)} of open spans, and gave up the "
            f"oldest {counts.too_many_open_spans:,}. They count as unmatched, so if they did "
            "end later, the longest latencies are missing."
        )
    if keys.too_many_open:
        yield (
            f"{who} keeps {_size(bounds.open_key_bytes)} of starts that await their end, "
            f"and gave up the oldest {keys.too_many_open:,}. They count as unmatched, so if "
            "they did end later, the longest latencies are missing."
        )
    if keys.too_many_waiting:
        yield (
            f"More than {_size(bounds.waiting_bytes)} of events waited to be put in order, so "
            f"{who} gave up {counted(keys.too_many_waiting, 'start')}. They count as "
            "unmatched, and long latencies are under-represented. Select fewer events."
        )
    if keys.across_losses:
        yield (
            f"{who} gave up {counted(keys.across_losses, 'start')} in flight while "
            "events were dropped, since the next end of the key could be a later start's. They "
            "count as unmatched, and long latencies are under-represented."
        )
    if counts.hurried_spans:
        yield (
            f"{counted(counts.hurried_spans, 'span')} of --from or --to outlasted the "
            f"{_size(bounds.waiting_bytes)} of events that wait to be paired. The values that "
            "are read when those spans end are missing from their pairs."
        )
    if counts.taken.late:
        yield (
            f"This interval also counts {counted(counts.taken.late, 'instance')} that ended "
            "earlier, and reached xprobe too late for their own."
        )
    slowest = options.grouping.slowest
    if slowest > XP.MOST_SLOWEST and any(one.count > XP.MOST_SLOWEST for one in summaries):
        yield f"{who} keeps the {XP.MOST_SLOWEST} slowest of a row, and not {slowest:,}."


def _size(size_bytes: int) -> str:
    return f"{size_bytes / 2**20:.3g} MiB"
