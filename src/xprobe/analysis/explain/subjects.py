"""The instances that `explain` looks at."""

from collections.abc import Collection
from typing import NamedTuple

from xprobe.capture.database import Database
from xprobe.capture.statements import Statements

statement = Statements(__file__)

# The verdict is drawn from at most so many of the slowest.
MOST_SLOW = 1000
WHOLE_PROCESS = -1

_AROUND_MEDIAN = 50
_MOST_SPREAD = 200


class Lane(NamedTuple):
    """A thread or a whole process, on one clock."""

    source: int
    pid: int
    tid: int
    clock: str


class Subject(NamedTuple):
    """One instance. It is explained by the thread on which it ended."""

    source: int
    pid: int
    tid: int
    end_tid: int
    clock: str
    start_ns: int
    end_ns: int
    # When the `--window` opened in which it began.
    window_ns: int
    shape: int
    end_shape: int
    is_async: bool
    # The slowest is 1.
    place: int
    # It is one of those near the median; of those that are spread evenly over all latencies.
    is_typical: bool
    is_spread: bool

    @property
    def latency_ns(self) -> int:
        return self.end_ns - self.start_ns

    @property
    def lane(self) -> Lane:
        return Lane(self.source, self.pid, self.end_tid, self.clock)

    @property
    def process(self) -> Lane:
        return Lane(self.source, self.pid, WHOLE_PROCESS, self.clock)


def choose_subjects(
    database: Database, numbers: Collection[int], slowest: int
) -> dict[int, list[Subject]]:
    """Returns them by the number of their measurement, slowest first."""
    query = statement(
        "explained",
        numbers=", ".join(map(str, numbers)) or "NULL",
        slowest=max(slowest, MOST_SLOW),
        around_median=_AROUND_MEDIAN,
        spread=_MOST_SPREAD,
    )
    subjects: dict[int, list[Subject]] = {}
    for number, *row in database.execute(query).fetchall():
        subjects.setdefault(number, []).append(Subject(*row))
    return subjects
