"""Defines how a command follows a recording while it runs, as `--interval` and `top` do."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from xprobe.collectors.batch import Batch
from xprobe.events import Footer, Header, Notice, PairCounts, Summary
from xprobe.selectors import Selector
from xprobe.values.limits import MOST_GROUPS


@dataclass(frozen=True, kw_only=True)
class IntervalTotals:
    """Holds the totals of the instances that ended from `start_ns` up to `end_ns`."""

    index: int
    start_ns: int
    end_ns: int
    is_last: bool
    summaries: list[Summary]
    pair_counts: PairCounts
    # This counts the spans and the instants of each selector.
    instances: Counter[Selector]
    # These are the selectors with no instance, each with the kinds and names that it has had.
    silent: dict[Selector, list[tuple[str, str]]]
    # The samplers have handed over their samples up to this time, which may be before `end_ns`.
    sampled_until_ns: int
    # Events other than samples were dropped in it, or may have been.
    may_lack_events: bool
    # These are about this interval alone.
    warnings: list[Notice]
    header: Header
    # This has the probes and the warnings of the recording so far, and the interval's own losses.
    footer: Footer


@dataclass(frozen=True, kw_only=True)
class Following:
    """Asks for the totals of each interval.

    The recorder calls these functions between two drains, so none of them may wait for anything.
    """

    interval_ns: int
    # The first interval is shorter by this much.
    head_start_ns: int = 0
    on_interval: Callable[[IntervalTotals], None]
    # This ends the recording by returning True.
    is_done: Callable[[], bool]
    # The events go to the capture too.
    writes_events: bool = False
    # This gets every event. Unless they are written, each batch has all the stacks that it names.
    on_events: Callable[[Batch], None] | None = None
    # Under a light load, the recorder may drain less often.
    may_doze: bool = False
    most_groups: int = MOST_GROUPS
