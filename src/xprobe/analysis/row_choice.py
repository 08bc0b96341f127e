"""Orders the rows of a result by how much each is worth explaining."""

from collections.abc import Sequence
from itertools import zip_longest

from xprobe.analysis.measure.results import Measurement

# A row has a tail if its slowest instance takes this many times its median.
_LEAST_TAIL = 2


def most_telling_first(rows: Sequence[Measurement]) -> list[Measurement]:
    """Takes by turns the row with the largest total and the row with the longest tail.

    By its total alone, a rare stall in a quick call would come after every busy one. A pair is
    what was asked about most, so its rows come before those of spans.
    """
    pairs = [row for row in rows if row.from_selector]
    spans = [row for row in rows if not row.from_selector]
    return [*_by_turns(pairs), *_by_turns(spans)]


def tail_ns(row: Measurement) -> int:
    """Returns by how much a row's slowest instance exceeds its median, or 0 if it has no tail."""
    median_ns, longest_ns = row.latency_ns.p50 or 0, row.latency_ns.max or 0
    return longest_ns - median_ns if longest_ns >= _LEAST_TAIL * median_ns else 0


def _by_turns(rows: Sequence[Measurement]) -> list[Measurement]:
    by_total = sorted(rows, key=lambda row: -row.latency_ns.total)
    by_tail = sorted(filter(tail_ns, by_total), key=lambda row: -tail_ns(row))
    # A row keeps the first of its two places.
    taken = {id(row): row for turn in zip_longest(by_total, by_tail) for row in turn if row}
    return list(taken.values())
