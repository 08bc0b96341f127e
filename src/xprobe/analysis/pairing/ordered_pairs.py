"""Pairs events that share no id by their order, into the table `samples`."""

from dataclasses import dataclass
from functools import cached_property

from xprobe.analysis.measure.results import Policy
from xprobe.analysis.pairing.missed_times import outside_missed_times
from xprobe.analysis.pairing.nearest import write_nearest
from xprobe.analysis.pairing.policies import are_opposite_ends, no_streams
from xprobe.analysis.pairing.sides import Side
from xprobe.analysis.pairing.spans import new_samples, pair_nested
from xprobe.capture.statements import Statements
from xprobe.capture.store import Capture
from xprobe.errors import Code, XprobeError

statement = Statements(__file__)


@dataclass(frozen=True)
class Overlap:
    """Of some pairs, how many end after the next start. Order cannot tell those apart."""

    pairs: int
    overlapping: int

    @property
    def is_rare(self) -> bool:
        return 100 * self.overlapping <= self.pairs


@dataclass(frozen=True)
class Threads:
    """Where the ends are."""

    # Most are on threads that have starts too.
    are_beside_starts: bool
    most_in_a_process: int


class OrderedPairing:
    def __init__(self, capture: Capture, start: Side, end: Side) -> None:
        self._capture, self._database = capture, capture.database
        self.start, self.end = start, end
        self._events = outside_missed_times(
            capture,
            statement("sides", start=start.condition, end=end.condition),
            {start.selector.kind, end.selector.kind},
        )
        self._share_shapes = bool({s.id for s in start.shapes} & {s.id for s in end.shapes})

    @property
    def queue_policy(self) -> Policy:
        """Which kind of first in, first out fits."""
        streams = self.start.streams | self.end.streams
        on_streams = all(stream is not None for _, stream in streams)
        # Work that waits for another stream's is not in stream order.
        is_shared = bool(self.start.streams & self.end.streams)
        return "stream-order" if on_streams and is_shared else "first-after"

    @cached_property
    def threads(self) -> Threads:
        query = statement("threads_of_sides", events=self._events)
        ((ends, beside_starts, most),) = self._database.execute(query).fetchall()
        return Threads(2 * beside_starts > ends, most)

    def pair_on_each_thread(self) -> bool:
        """Gives each end the latest start of its thread. Returns whether that is beyond doubt.

        If it is, no two ends came in a row, and the pairs are those of `stack-nested`.
        """
        if not self.threads.are_beside_starts:
            return False
        new_samples(self._database)
        self._database.execute(statement("latest_start", events=self._events))
        overlap = self._overlap()
        return overlap.pairs > 0 and not overlap.overlapping

    def pair(self, policy: Policy, same_thread: bool) -> Overlap:
        database = self._database
        new_samples(database)
        if policy == "stack-nested":
            pair_nested(database, self._events, "host, opening, pid, tid")
            return self._overlap()
        self._require_fit(policy)
        self._rank(policy, same_thread)
        if policy == "nearest":
            write_nearest(database, path := self._capture.folder / "nearest.csv")
            starts = statement("chosen_ends", path=path)
        else:
            starts = statement("next_end" if policy == "next" else "first_after")
        database.execute(statement("join_taken", starts=starts))
        database.execute("DROP TABLE ranked")
        overlap = self._overlap()
        if policy == "stream-order" and overlap.overlapping:
            # A stream runs its work in order, so overlap alone makes no pair doubtful.
            database.execute("UPDATE samples SET ambiguous = false")
        return overlap

    def _overlap(self) -> Overlap:
        counts = (
            "SELECT count(*) FILTER (start_ns IS NOT NULL AND end_ns IS NOT NULL), "
            "count(*) FILTER (ambiguous) FROM samples"
        )
        return Overlap(*self._database.execute(counts).fetchall()[0])

    def _require_fit(self, policy: Policy) -> None:
        start, end = self.start.selector, self.end.selector
        if policy == "stream-order" and not all(
            any(stream is not None for _, stream in side.streams) for side in (self.start, self.end)
        ):
            raise no_streams(start, end)
        if policy == "nearest" and self._share_shapes and start.boundary == end.boundary:
            raise XprobeError(
                Code.INVALID_CORRELATION_POLICY,
                "--from and --to select the same events, and the nearest to each is itself.",
                ["Use --match first-after, for the time from each to the next."],
            )

    def _rank(self, policy: Policy, same_thread: bool) -> None:
        """Creates the table `ranked`. Events pair only within a lane."""
        lane = ["host", "opening", "pid"]
        if same_thread:
            lane += ["tid"]
        if policy == "stream-order":
            lane += ["device", "stream"]
        # At one time a start goes before an end, unless one event is both, or both are of one
        # span that has no length: the gap after it must not end at its own beginning.
        if self._share_shapes and are_opposite_ends(self.end.selector, self.start.selector):
            ties = "span_id, is_start AND span_id IS NOT NULL, seq, line"
        else:
            ties = "NOT (is_start OR is_both), seq, line"
        same_lane = " AND ".join(f"events.{key} IS NOT DISTINCT FROM lanes.{key}_" for key in lane)
        keys = ", ".join(f"{key} AS {key}_" for key in lane)
        self._database.execute(
            statement("ranked", events=self._events, lane=keys, same_lane=same_lane, ties=ties)
        )
