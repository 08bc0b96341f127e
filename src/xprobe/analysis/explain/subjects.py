"""Chooses the instances that `explain` looks at, which it calls subjects."""

from collections.abc import Collection
from typing import NamedTuple

from xprobe.analysis.groups import EventGroups
from xprobe.analysis.relations import Relation
from xprobe.capture.database import Statements

statement = Statements(__file__)

# The verdict is drawn from at most this many of the slowest instances.
MOST_SLOW = 1000
# The tid of a lane that stands for all the threads of its process.
WHOLE_PROCESS = -1

_AROUND_MEDIAN = 50
_MOST_SPREAD = 200


class Lane(NamedTuple):
    """Identifies a thread or a whole process, on one clock."""

    source: int
    pid: int
    tid: int
    clock: str

    @property
    def process(self) -> "Lane":
        return Lane(self.source, self.pid, WHOLE_PROCESS, self.clock)


class Subject(NamedTuple):
    """Describes one instance to explain. Its parts are those of the thread or task that ends it."""

    source: int
    pid: int
    tid: int
    end_pid: int
    end_tid: int
    clock: str
    start_ns: int
    end_ns: int
    # When the `--window` opened in which it began.
    window_ns: int
    # The ids of the event groups of its start and its end.
    start_group: int
    end_group: int
    is_async: bool
    # Its place in its measurement, where the slowest is 1.
    place: int
    # It is one of the instances near the median.
    is_typical: bool
    # It is one of the instances that are spread evenly over all the latencies.
    is_spread: bool
    # The line of its start, if it is an instance of a measurement.
    start_line: int | None = None

    @property
    def latency_ns(self) -> int:
        return self.end_ns - self.start_ns

    @property
    def lane(self) -> Lane:
        return Lane(self.source, self.end_pid, self.end_tid, self.clock)


def choose_subjects(
    groups: EventGroups, instances: Relation, numbers: Collection[int], slowest: int
) -> dict[int, list[Subject]]:
    """Returns the subjects of the measurements with these numbers, by number and slowest first."""
    query = statement(
        "subjects",
        instances=instances,
        groups=groups.table,
        numbers=", ".join(map(str, numbers)) or "NULL",
        slowest=max(slowest, MOST_SLOW),
        around_median=_AROUND_MEDIAN,
        spread=_MOST_SPREAD,
    )
    subjects: dict[int, list[Subject]] = {}
    for number, *row in groups.capture.database.execute(query).fetchall():
        subjects.setdefault(number, []).append(Subject(*row))
    return subjects
