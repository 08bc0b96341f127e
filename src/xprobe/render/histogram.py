"""Draws a latency histogram in the terminal."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table

from xprobe.events import Bucket
from xprobe.render.terminal import plain
from xprobe.units import format_duration

_MOST_ROWS = 16


def coarsen(buckets: Sequence[Bucket]) -> list[Bucket]:
    """Merges buckets until there are about `_MOST_ROWS` at most, counting the empty ones."""
    for bits in (3, 2, 1, 0):
        counts: Counter[int] = Counter()
        for bucket in buckets:
            counts[bucket.from_ns - bucket.from_ns % _width(bucket.from_ns, bits)] += bucket.count
        rows, start = [], min(counts)
        while start <= max(counts):
            end = start + _width(start, bits)
            rows.append(Bucket(from_ns=start, to_ns=end, count=counts[start]))
            start = end
        if len(rows) <= _MOST_ROWS:
            break
    return rows


def _width(value: int, bits: int) -> int:
    """Returns the width of the bucket for `value`, when each power of two has 2**bits buckets."""
    return 1 << max(value.bit_length() - 1 - bits, 0)


def print_histogram(console: Console, buckets: Sequence[Bucket]) -> None:
    rows = coarsen(buckets)
    tallest = max(row.count for row in rows)
    width = max(min(console.width - 36, 48), 8)
    full, least = ("#", ".") if console.options.ascii_only else ("█", "▏")
    table = Table.grid(padding=(0, 1))
    for _ in range(4):
        table.add_column(justify="right", no_wrap=True)
    table.add_column(no_wrap=True)
    for row in rows:
        bar = full * (row.count * width // tallest)
        if row.count and not bar:
            # One slow call among a million must still show.
            bar = least
        edges = format_duration(row.from_ns), "to", format_duration(row.to_ns)
        table.add_row(*edges, f"{row.count:,}", plain(bar, "cyan"))
    console.print(table)
