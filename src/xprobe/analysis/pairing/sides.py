"""Describes what a match policy is asked to pair, and what it returns."""

from dataclasses import dataclass, field
from functools import cached_property

from xprobe.analysis.groups import EventGroup, EventGroups, id_list, recorded_selector
from xprobe.analysis.pairing.pairs import Pairs
from xprobe.analysis.pairing.policies import are_opposite_ends
from xprobe.analysis.pairing.spans import SpanPairer
from xprobe.analysis.relations import table_of_rows
from xprobe.capture.database import Database, Statements
from xprobe.events import Notice
from xprobe.missed import OTHER_PROCESSES
from xprobe.selectors import PairKey, Selector

statement = Statements(__file__)


class Side:
    """Holds the events that `--from` selects, or those that `--to` does."""

    def __init__(self, groups: EventGroups, selector: Selector) -> None:
        self.selector = selector
        self.groups: list[EventGroup] = groups.selected_by(selector)
        self.group_ids = {group.id for group in self.groups}
        self.count = sum(group.count(selector) for group in self.groups)
        # The device and stream of each group.
        self.streams = {(group.device, group.stream) for group in self.groups}
        phases = [phase for phase in ("begin", "end", "instant") if selector.matches_phase(phase)]
        # SQL: a condition that picks this side's events out of all, and a query for them.
        self.condition = (
            f"(group_id IN ({id_list(self.groups)}) AND phase IN ({', '.join(map(repr, phases))}))"
        )
        self.events = f"SELECT * FROM {groups.events} WHERE {self.condition}"


@dataclass(frozen=True)
class EndThreads:
    """Describes the threads on which the `--to` events are."""

    # Most of the ends are on threads that have starts too.
    are_beside_starts: bool
    most_in_a_process: int


@dataclass(frozen=True)
class Sides:
    """Holds the input of a match policy: the starts, the ends, and the options for pairing."""

    pairer: SpanPairer
    start: Side
    end: Side
    same_thread: bool
    key: PairKey | None = None

    @property
    def groups(self) -> EventGroups:
        return self.pairer.groups

    @property
    def database(self) -> Database:
        return self.groups.capture.database

    @property
    def share_groups(self) -> bool:
        """Says whether some event group is on both sides."""
        return bool(self.start.group_ids & self.end.group_ids)

    @property
    def are_one_span(self) -> bool:
        """Says whether the sides are the begins and the ends of the same spans."""
        starts, ends = self.start.group_ids, self.end.group_ids
        is_subset = starts <= ends or ends <= starts
        return is_subset and are_opposite_ends(self.start.selector, self.end.selector)

    @cached_property
    def events(self) -> str:
        """Returns a query for the events of both sides, for the policies that go by order.

        It leaves out the times at which a process lacked the probes of either side. A child has its
        uprobes at once, and may get the agent later. Its first starts would otherwise take the ends
        of later ones.
        """
        events = statement(
            "sides",
            grouped_events=self.groups.events,
            start=self.start.condition,
            end=self.end.condition,
        )
        if not (rows := self.missed_times()):
            return events
        columns = {"source": "INTEGER", "pid": "BIGINT", "first_ns": "BIGINT", "last_ns": "BIGINT"}
        missed = table_of_rows(self.database, "missed_times", columns, rows)
        return (
            f"SELECT * FROM ({events}) AS chosen ANTI JOIN {missed} AS missed "
            "ON chosen.source = missed.source AND chosen.pid = missed.pid "
            "AND chosen.ts_ns BETWEEN missed.first_ns AND missed.last_ns"
        )

    @cached_property
    def end_threads(self) -> EndThreads:
        query = statement("threads_of_sides", events=self.events)
        ((ends, beside_starts, most),) = self.database.execute(query).fetchall()
        return EndThreads(are_beside_starts=2 * beside_starts > ends, most_in_a_process=most)

    def missed_times(self) -> list[tuple[int, int, int, int]]:
        """Lists the source, pid, start and end of each time when a side's kind went unrecorded."""
        kinds = {self.start.selector.kind, self.end.selector.kind}
        rows = []
        for index, source in enumerate(self.groups.capture.sources):
            for missed in source.missed:
                selectors = map(recorded_selector, missed.selectors)
                affects_a_side = any(selector and selector.kind in kinds for selector in selectors)
                if affects_a_side and missed.pid != OTHER_PROCESSES:
                    rows.append((index, missed.pid, missed.start_ns, missed.end_ns))
        return rows


@dataclass(frozen=True)
class Overlap:
    """Counts some pairs, and those that end after the next start, which order cannot settle."""

    pairs: int
    overlapping: int

    @classmethod
    def of(cls, database: Database, pairs: Pairs) -> "Overlap":
        counts = (
            "SELECT count(*) FILTER (start_ns IS NOT NULL AND end_ns IS NOT NULL), "
            f"count(*) FILTER (ambiguous) FROM {pairs}"
        )
        return cls(*database.execute(counts).fetchall()[0])

    @property
    def is_rare(self) -> bool:
        return 100 * self.overlapping <= self.pairs


@dataclass(frozen=True)
class Paired:
    """Holds the output of a match policy."""

    pairs: Pairs
    notices: list[Notice] = field(default_factory=list)
    # Only a policy that goes by order or by key has this.
    overlap: Overlap | None = None
