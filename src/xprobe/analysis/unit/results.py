"""Defines what `explain` adds to a result when it has to find the unit of work."""

from xprobe.analysis.explain.results import Link
from xprobe.events import Model


class Unit(Model):
    """Says which unit of work was chosen. `selector` is None if there was none."""

    selector: str | None
    text: str


class ThreadPart(Model):
    """Holds a thread's time in one part, and the root cause of most of it."""

    part: str
    ns: int
    text: str
    chain: list[Link]


class ThreadTime(Model):
    """Says where one thread's time went. Its parts add up to the length of the recording."""

    pid: int
    tid: int
    name: str | None
    breakdown_ns: dict[str, int]
    # These are the notable parts, largest first.
    parts: list[ThreadPart]
