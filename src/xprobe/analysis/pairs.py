"""Pairs `--from` events with `--to` events, into the table `samples`."""

from dataclasses import dataclass

from xprobe.analysis.policies import are_opposite_ends, not_exact
from xprobe.analysis.results import Policy
from xprobe.analysis.shapes import Shape, Shapes, id_list
from xprobe.analysis.spans import pair_spans
from xprobe.analysis.statements import statement
from xprobe.capture.database import create_table
from xprobe.capture.reader import Capture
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


class Pairing:
    def __init__(self, capture: Capture, shapes: Shapes, pair: tuple[Selector, Selector]) -> None:
        self._capture = capture
        self.start, self.end = (Side(selector, shapes.selected_by(selector)) for selector in pair)
        starts, ends = ({shape.id for shape in side.shapes} for side in (self.start, self.end))
        self.is_one_span = are_opposite_ends(*pair) and (starts <= ends or ends <= starts)
        self._overlaps = bool(starts & ends)

    def strongest_policy(self) -> Policy:
        return "exact" if self.is_one_span or self._shares_correlation_ids() else "first-after"

    def pair(self, policy: Policy, same_thread: bool) -> list[Notice]:
        database, start, end = self._capture.database, self.start, self.end
        if policy == "exact" and self.is_one_span:
            warnings = pair_spans(database, start.shapes + end.shapes)
            database.execute(
                statement("keep_sides", starts=id_list(start.shapes), ends=id_list(end.shapes))
            )
            return warnings
        database.execute(statement("samples"))
        if policy == "exact":
            if not self._has_correlation_ids():
                raise not_exact(start.selector, end.selector)
            database.execute(statement("correlated", starts=start.events, ends=end.events))
            return []
        self._number_hosts()
        events = statement("sides", start=start.condition, end=end.condition)
        lane = "host, pid, tid" if same_thread else "host, pid"
        database.execute(statement("first_after", events=events, lane=lane))
        return []

    def _has_correlation_ids(self) -> bool:
        return all(
            any(shape.correlated for shape in side.shapes) for side in (self.start, self.end)
        )

    def _shares_correlation_ids(self) -> bool:
        # From the end of a kernel to the start of one, the same kernel is not what is meant.
        if self._overlaps or not self._has_correlation_ids():
            return False
        shared = statement("shared_correlation", starts=self.start.events, ends=self.end.events)
        return bool(self._capture.database.execute(shared).fetchone())

    def _number_hosts(self) -> None:
        """Sources share a clock, and their pids, only if they share a host and a boot."""
        first_of: dict[object, int] = {}
        rows = []
        for index, source in enumerate(self._capture.sources):
            header = source.header
            boot = (header.host, header.boot_id) if header and header.boot_id else index
            rows.append((index, first_of.setdefault(boot, index)))
        create_table(
            self._capture.database, "hosts", {"source": "INTEGER", "host": "INTEGER"}, rows
        )
