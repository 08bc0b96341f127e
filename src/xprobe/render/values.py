"""Shows values in the terminal: as columns of a table, and beside the slowest instances."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from rich.cells import cell_len
from rich.console import Console

from xprobe.analysis.results import CaptureQuality
from xprobe.render.terminal import plain, print_line
from xprobe.text import printable, shorten
from xprobe.values.showing import REST, show_value, show_values

_LONGEST_CELL = 120
_LONGEST_TITLE = 24
# A column folds what is longer than the first of these, before a table gives up figures for it. If
# not even the second fits, the values go beside the name.
_FAIR_WIDTH = 32
_LEAST_WIDTH = 10
# The long values of an instance share the first of these many characters, and each gets at least
# the second.
_INSTANCE_WIDTH = 240
_LEAST_INSTANCE_WIDTH = 40


class _Row(Protocol):
    @property
    def values(self) -> Mapping[str, Any] | None: ...


@dataclass(frozen=True)
class Labels:
    """Holds the text columns that say which row is which: the names, and the values of `--by`."""

    titles: list[str]
    columns: list[list[str]]
    # This has the first column if values follow the names there, as they must not be cut again.
    prose_columns: tuple[int, ...] = ()

    @classmethod
    def of(cls, title: str, names: Sequence[str], rows: Sequence[_Row], room: int) -> "Labels":
        """Gives each value a column if that fits `room`, or else puts the values after the name."""
        value_names = list(next((row.values for row in rows if row.values), ()))
        columns = [
            [
                show_value(row.values[name], _LONGEST_CELL) if row.values else _rest(row)
                for row in rows
            ]
            for name in value_names
        ]
        titles = [shorten(name, _LONGEST_TITLE) for name in value_names]
        apart = cls([title, *titles], [list(names), *columns])
        if columns and apart.width(_LEAST_WIDTH, _LEAST_WIDTH) <= room:
            return apart
        together = [
            f"{name} {show_values(row.values, _FAIR_WIDTH) if row.values else _rest(row)}"
            if row.values or _rest(row)
            else name
            for name, row in zip(names, rows, strict=True)
        ]
        return cls([title], [together], (0,) if columns else ())

    def width(self, most_for_name: int, most_for_value: int = _FAIR_WIDTH) -> int:
        """Returns the room that the columns take, if longer texts fold."""
        names, *values = self.columns
        return min(max(cell_len(printable(name)) for name in names), most_for_name) + sum(
            min(max(map(cell_len, [title, *column])), most_for_value) + 2
            for title, column in zip(self.titles[1:], values, strict=True)
        )


def _rest(row: _Row) -> str:
    return REST if getattr(row, "rest", None) else ""


def print_instance_values(console: Console, values: Mapping[str, Any], title: str = "    ") -> None:
    """Prints the values of an instance after a title, or indented under the line that names it."""
    long_values = sum(len(str(value)) > _LEAST_INSTANCE_WIDTH for value in values.values())
    width = max(_INSTANCE_WIDTH // max(long_values, 1), _LEAST_INSTANCE_WIDTH)
    text = shorten(show_values(values, width), 4 * _INSTANCE_WIDTH)
    print_line(console, f"{title}{text}", hanging=4)


def print_filter(console: Console, *captures: CaptureQuality) -> None:
    """Says above a table that `--where` applies, if it does."""
    if conditions := captures[0].where:
        heading = plain(f"Only where {' and '.join(map(shorten, conditions))}", "bold")
        counts = [capture.left_out or 0 for capture in captures]
        left_out = " and ".join(f"{count:,}" for count in counts)
        # Where the recording did the filtering, the capture has none to count.
        detail = f" (left out: {left_out} of those recorded)" if any(counts) else ""
        print_line(console, heading, plain(detail, "dim"))
