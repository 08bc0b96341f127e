"""Computes the report's histograms, timelines and figures by rank."""

from collections.abc import Sequence

from xprobe.analysis.groups import EventGroups
from xprobe.analysis.measure.results import Measurement
from xprobe.analysis.measure.statistics import Measured
from xprobe.analysis.relations import new_table, new_view, table_of_rows
from xprobe.analysis.report.results import Charts, RankFigures, Timeline
from xprobe.capture.database import Statements
from xprobe.events import HOST_CLOCK

statement = Statements(__file__)

_BUCKETS = 48
_SLICES = 240
_MOST_TIMELINES = 8


class Charted:
    """Charts some of the measurements of `measured`. Each list has one item for each of them."""

    def __init__(
        self, groups: EventGroups, measured: Measured, measurements: Sequence[Measurement]
    ) -> None:
        self._capture, self._count = groups.capture, len(measurements)
        database = groups.capture.database
        numbers = {id(row): number for number, row in measured.by_number.items()}
        rows = [
            (place, numbers[id(row)], row.latency_ns.min, row.latency_ns.max)
            for place, row in enumerate(measurements)
        ]
        columns = dict.fromkeys(("place", "number", "least_ns", "most_ns"), "BIGINT")
        query = statement(
            "charted",
            instances=measured.instances,
            groups=groups.table,
            charted=table_of_rows(database, "charted", columns, rows),
        )
        # This has the instances of the measurements, each with its measurement's index as `place`.
        self.latencies = new_view(database, "charted_latencies", query)
        self._extents = new_table(
            database, "extents", statement("extents", latencies=self.latencies)
        )
        self._origins = {
            (host, clock): (number, first_ns)
            for host, clock, number, first_ns, _ in database.execute(
                f"FROM {self._extents}"
            ).fetchall()
        }
        self._hosts = groups.capture.hosts

    def moment(self, source: int, clock: str, ts_ns: int) -> tuple[int, int] | None:
        """Returns the number of a timestamp's clock, and its time in the plots of that clock."""
        origin = self._origins.get((self._hosts[source], clock))
        return origin and (origin[0], ts_ns - origin[1])

    def charts(self) -> list[Charts]:
        database = self._capture.database
        found = [Charts(histogram=[0] * _BUCKETS) for _ in range(self._count)]
        histograms = statement("histograms", latencies=self.latencies, buckets=_BUCKETS)
        for place, bucket, count in database.execute(histograms).fetchall():
            found[place].histogram[bucket] = count
        timelines = statement(
            "timelines",
            latencies=self.latencies,
            extents=self._extents,
            slices=_SLICES,
            timelines=_MOST_TIMELINES,
        )
        for place, count, host, clock, length_ns, slices in database.execute(timelines).fetchall():
            timeline = Timeline(
                label=self._label(host, clock),
                clock=self._origins[host, clock][0],
                length_ns=length_ns,
                slices=slices,
            )
            found[place].timelines.append(timeline)
            found[place].timeline_count = count
        return found

    def by_rank(self) -> list[list[RankFigures]]:
        found: list[list[RankFigures]] = [[] for _ in range(self._count)]
        query = statement("ranks", latencies=self.latencies)
        for place, *row in self._capture.database.execute(query).fetchall():
            figures = dict(zip(RankFigures.model_fields, row, strict=True))
            found[place].append(RankFigures(**figures))
        return found

    def _label(self, host: int, clock: str) -> str:
        """Names a host and a clock, for the heading of a timeline."""
        source = self._capture.sources[host]
        header = source.header
        # Without a boot id, a capture shares its clock with no other.
        name = header.host if header and header.host and header.boot_id else source.label
        return name if clock == HOST_CLOCK else f"{name}, clock {clock}"
