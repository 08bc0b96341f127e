"""Prints who was the last to arrive at the collectives, and the straggler."""

from rich.console import Console

from xprobe.analysis.collectives.results import Collectives
from xprobe.analysis.measure.results import MeasureResult
from xprobe.render.terminal import plain, print_heading, print_line, print_rest, print_table
from xprobe.text import shorten
from xprobe.units import format_duration

_MOST_COLLECTIVES, _MOST_RANKS, _MOST_LISTED = 6, 3, 4


def print_ranks(console: Console, result: MeasureResult) -> None:
    """Prints the costliest ranks of the costliest collectives, and then who is late."""
    if collectives := result.collectives:
        print_heading(console, "Collectives: who arrived last, and what that cost each other rank")
        rows = [row for each in collectives[:_MOST_COLLECTIVES] for row in _rows(each)]
        titles = ["collective", "among ranks", "count", "rank", "arrived last", "cost"]
        print_table(console, titles, rows, (0, 1), prose_columns=(1,))
        print_rest(console, len(collectives) - _MOST_COLLECTIVES)
    if straggler := result.straggler:
        console.print()
        heading = plain(f"Rank {straggler.rank} is the straggler: ", "bold")
        print_line(console, heading, straggler.text)
    elif collectives:
        print_line(console, "No rank is late often enough, or by enough, to tell it from noise.")


def _rows(collectives: Collectives) -> list[list[str]]:
    """Returns a row for each of the costliest ranks. Only the first names the collective."""
    were_last = [rank for rank in collectives.ranks if rank.arrived_last]
    were_last.sort(key=lambda rank: -rank.cost_ns)
    group = f", group {shorten(collectives.group, 20)}" if collectives.group else ""
    first = [collectives.name + group, _members(collectives), f"{collectives.count:,}"]
    return [
        [
            *(first if index == 0 else ["", "", ""]),
            str(rank.rank),
            f"{rank.arrived_last:,}",
            format_duration(rank.cost_ns),
        ]
        for index, rank in enumerate(were_last[:_MOST_RANKS])
    ]


def _members(collectives: Collectives) -> str:
    numbers = [str(rank.rank) for rank in collectives.ranks]
    if len(numbers) > _MOST_LISTED:
        numbers[2:-1] = ["…"]
    missing = collectives.missing_ranks
    return ", ".join(numbers) + (f" ({missing:,} missing)" if missing else "")
