"""Refuses to subtract times that are on different clocks."""

from xprobe.analysis.groups import EventGroups
from xprobe.analysis.pairing.pairs import Pairs
from xprobe.capture.database import Statements
from xprobe.errors import Code, XprobeError

statement = Statements(__file__)


def clocks_differ(first: str, second: str) -> XprobeError:
    return XprobeError(
        Code.CLOCK_ALIGNMENT_FAILED,
        f"These events are on the clocks {first!r} and {second!r}, which are not aligned.",
        ["Measure durations within one clock, with -e."],
        {"clocks": [first, second]},
    )


def require_one_clock_per_pair(groups: EventGroups, pairs: Pairs, condition: str = "true") -> None:
    """Raises if any pair that meets an SQL condition starts on one clock and ends on another."""
    if len({group.clock for group in groups.all}) < 2:
        return
    query = statement("mixed_clocks", pairs=pairs, groups=groups.table, condition=condition)
    if clocks := groups.capture.database.execute(query).fetchone():
        raise clocks_differ(*clocks)
