"""Holds all the options of a recording."""

from collections.abc import Callable
from dataclasses import dataclass, field

from xprobe.collectors.options import CollectionOptions
from xprobe.recording.enough import Enough
from xprobe.recording.following import Following
from xprobe.recording.pipeline.windows import Cycle
from xprobe.selectors import Selector
from xprobe.values import Value


def _own_name(kind: str, name: str) -> str:
    return name


@dataclass(frozen=True, kw_only=True)
class Grouping:
    """Says what `--aggregate` must keep apart, since it cannot go back to the events."""

    # These are the built-in keys of `--by`, and the names of the values that it splits by.
    by: tuple[str, ...] = ()
    by_values: tuple[str, ...] = ()
    slowest: int = 0
    # This gives the name of the row for a kind and a name. Numbered names share one.
    row_name: Callable[[str, str], str] = _own_name


@dataclass(frozen=True, kw_only=True)
class Options(CollectionOptions):
    """Adds the options that the recorder applies by itself, and that no collector reads."""

    match: str | None = None
    same_thread: bool = False
    duration_ns: int | None = None
    max_events: int | None = None
    # With no bound of the user's, this may end the recording.
    enough: Enough | None = None
    windows: tuple[Cycle, ...] = ()
    strict: bool = False
    explain: bool = False
    # True for --children, False for --no-children, and None for neither.
    children: bool | None = None
    grouping: Grouping = field(default_factory=Grouping)
    following: Following | None = None

    @property
    def may_discard_events(self) -> bool:
        """Is also true where totals are kept beside the events, since those see no other hits."""
        return super().may_discard_events or bool(self.following)

    def on_other_end(self, selector: Selector) -> list[Value]:
        """Returns the values that may be on the end of a selector's spans that it does not take."""
        # An offset may be inside a function, where nothing returns.
        if not selector.boundary or selector.offset is not None:
            return []
        query, is_end = self.query, selector.boundary == "end"
        wanted = list(query.values)
        if query.pair and query.key:
            keys = zip(query.pair, (query.key.start, query.key.end), strict=True)
            wanted += [key for side, key in keys if side == selector]
        return [
            value
            for value in dict.fromkeys(wanted)
            if value.attrs_path or (value.suits(selector.kind) and value.needs_return != is_end)
        ]
