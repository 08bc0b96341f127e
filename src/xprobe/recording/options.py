"""Holds all the options of a recording."""

from dataclasses import dataclass

from xprobe.collectors.options import CollectionOptions
from xprobe.recording.pipeline.windows import Cycle


@dataclass(frozen=True, kw_only=True)
class Options(CollectionOptions):
    """Adds the options that the recorder applies by itself, and that no collector reads."""

    match: str | None = None
    duration_ns: int | None = None
    max_events: int | None = None
    windows: tuple[Cycle, ...] = ()
    strict: bool = False
    explain: bool = False
    # True for --children, False for --no-children, and None for neither.
    children: bool | None = None
