"""Pairs `--from` events with `--to` events, into the table `samples`."""

from dataclasses import dataclass

from xprobe.analysis.nearest import write_nearest
from xprobe.analysis.policies import (
    CONFIDENCE,
    are_opposite_ends,
    is_range_to_work,
    no_streams,
    not_exact,
)
from xprobe.analysis.ranges import can_place_work, place_work
from xprobe.analysis.results import Policy
from xprobe.analysis.shapes import Shape, Shapes, id_list
from xprobe.analysis.spans import new_samples, pair_nested, pair_spans
from xprobe.analysis.statements import statement
from xprobe.analysis.statistics import clocks_differ
from xprobe.capture.store import Capture
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.selectors import Selector


@dataclass(frozen=True)
class Side:
    selector: Selector
    shapes: list[Shape]

    @property
    def count(self) -> int:
        return sum(shape.count(self.selector) for shape in self.shapes)

    @property
    def condition(self) -> str:
        phases = [each for each in ("begin", "end", "instant") if self.selector.takes_phase(each)]
        return f"(shape IN ({id_list(self.shapes)}) AND phase IN ({', '.join(map(repr, phases))}))"

    @property
    def events(self) -> str:
        return f"SELECT * FROM shaped WHERE {self.condition}"

    @property
    def outermost(self) -> str:
        if self.selector.kind != "gpu_api":
            return self.events
        shapes = id_list(self.shapes)
        return statement("outermost", events=self.events, shapes=shapes, condition=self.condition)


class Pairing:
    def __init__(self, capture: Capture, shapes: Shapes, pair: tuple[Selector, Selector]) -> None:
        self._capture, self._database = capture, capture.database
        self.start, self.end = (Side(selector, shapes.selected_by(selector)) for selector in pair)
        self._sides = self.start, self.end
        starts, ends = ({shape.id for shape in side.shapes} for side in self._sides)
        self.is_one_span = are_opposite_ends(*pair) and (starts <= ends or ends <= starts)
        self._share_shapes = bool(starts & ends)
        self._all_shapes = shapes.all
        self._is_range_to_work = is_range_to_work(*pair) and can_place_work(shapes.all)

    def strongest_policy(self) -> Policy:
        if self.is_one_span or self._is_range_to_work or self._share_correlation_ids():
            return "exact"
        streams = [{(s.device, s.stream) for s in side.shapes} for side in self._sides]
        on_streams = all(stream is not None for side in streams for _, stream in side)
        # Work that waits for another stream's is not in stream order.
        return "stream-order" if on_streams and streams[0] & streams[1] else "first-after"

    def pair(self, policy: Policy, same_thread: bool) -> list[Notice]:
        database, start, end = self._database, self.start, self.end
        if policy == "exact" and self.is_one_span:
            warnings = pair_spans(database, start.shapes + end.shapes)
            kept = {"starts": id_list(start.shapes), "ends": id_list(end.shapes)}
            database.execute(statement("keep_sides", **kept))
            return warnings
        self._require_one_clock()
        if policy == "exact" and self._is_range_to_work:
            return self._pair_by_enclosure()
        new_samples(database)
        events = statement("sides", start=start.condition, end=end.condition)
        if policy == "exact":
            self._pair_by_correlation()
        elif policy == "stack-nested":
            pair_nested(database, events, "host, opening, pid, tid")
        else:
            self._pair_in_order(policy, events, same_thread)
        return []

    def _pair_by_enclosure(self) -> list[Notice]:
        phase = self.end.selector.boundary or "end"
        warnings = place_work(self._capture, self._all_shapes, self.start.shapes, phase)
        new_samples(self._database)
        boundary = "range_end_ns" if self.start.selector.boundary == "end" else "range_start_ns"
        sides = {"starts": self.start.events, "ends": self.end.events}
        self._database.execute(statement("range_to_work", boundary=boundary, **sides))
        return warnings

    def _pair_by_correlation(self) -> None:
        start, end = self._sides
        if not self._have_correlation_ids():
            raise not_exact(start.selector, end.selector)
        sides = [("starts", start.outermost), ("ends", end.outermost)]
        if end.selector.kind == "gpu_api" != start.selector.kind:
            sides.reverse()
        (single, single_events), (many, many_events) = sides
        events = {"single_events": single_events, "many_events": many_events}
        self._database.execute(statement("correlated", single=single, many=many, **events))

    def _pair_in_order(self, policy: Policy, events: str, same_thread: bool) -> None:
        database, (start, end) = self._database, (side.selector for side in self._sides)
        lane = ["host", "opening", "pid", *["tid"] * same_thread]
        if policy == "stream-order":
            if not all(any(s.stream is not None for s in side.shapes) for side in self._sides):
                raise no_streams(start, end)
            lane += ["device", "stream"]
        if policy == "nearest" and self._share_shapes and start.boundary == end.boundary:
            raise XprobeError(
                Code.INVALID_CORRELATION_POLICY,
                "--from and --to select the same events, and the nearest to each is itself.",
                ["Use --match first-after, for the time from each to the next."],
            )
        # At one time a start goes before an end, unless one event is both, or both are of one
        # span that has no length: the gap after it must not end at its own beginning.
        is_gap = self._share_shapes and are_opposite_ends(end, start)
        ties = (
            "span_id, is_start AND span_id IS NOT NULL, seq, line"
            if is_gap
            else "NOT (is_start OR is_both), seq, line"
        )
        same_lane = " AND ".join(f"events.{key} IS NOT DISTINCT FROM lanes.{key}_" for key in lane)
        keys = ", ".join(f"{key} AS {key}_" for key in lane)
        database.execute(
            statement("ranked", events=events, lane=keys, same_lane=same_lane, ties=ties)
        )
        starts = statement("first_after")
        if policy == "nearest":
            write_nearest(database, path := self._capture.folder / "nearest.csv")
            starts = statement("chosen_ends", path=path)
        is_heuristic = CONFIDENCE[policy] == "heuristic"
        database.execute(statement("join_taken", starts=starts, is_heuristic=is_heuristic))
        database.execute("DROP TABLE ranked")

    def _require_one_clock(self) -> None:
        hosts = self._capture.hosts
        starts, ends = ({(hosts[s.source], s.clock) for s in side.shapes} for side in self._sides)
        for host, clock in sorted(starts):
            for other_host, other_clock in sorted(ends):
                if host == other_host and clock != other_clock:
                    raise clocks_differ(clock, other_clock)

    def _have_correlation_ids(self) -> bool:
        return all(any(shape.correlated for shape in side.shapes) for side in self._sides)

    def _share_correlation_ids(self) -> bool:
        # From the end of a kernel to the start of one, the same kernel is not what is meant.
        if self._share_shapes or not self._have_correlation_ids():
            return False
        # A call and GPU work are linked by id or not at all: order would invent their pairs.
        if sum(side.selector.kind == "gpu_api" for side in self._sides) == 1:
            return True
        shared = statement("shared_correlation", starts=self.start.events, ends=self.end.events)
        return bool(self._database.execute(shared).fetchone())
