"""The report's histograms, timelines and ranks, from the samples behind an analysis."""

from collections.abc import Mapping, Sequence

from xprobe.analysis.measure.results import Measurement
from xprobe.analysis.report.results import Charts, RankFigures, Timeline
from xprobe.capture.database import create_table
from xprobe.capture.statements import Statements
from xprobe.capture.store import Capture
from xprobe.events import HOST_CLOCK

statement = Statements(__file__)

_BUCKETS = 48
_SLICES = 240
_MOST_TIMELINES = 8


class Charted:
    """`measurements` are some of `numbered`, whose view `measured` must still be in place."""

    def __init__(
        self,
        capture: Capture,
        numbered: Mapping[int, Measurement],
        measurements: Sequence[Measurement],
    ) -> None:
        self._capture, self._count = capture, len(measurements)
        numbers = {id(each): number for number, each in numbered.items()}
        rows = [
            (place, numbers[id(each)], each.latency_ns.min, each.latency_ns.max)
            for place, each in enumerate(measurements)
        ]
        columns = dict.fromkeys(("place", "number", "least_ns", "most_ns"), "BIGINT")
        create_table(capture.database, "charted", columns, rows)
        capture.database.execute(statement("report_charted"))

    def charts(self) -> list[Charts]:
        database = self._capture.database
        found = [Charts(histogram=[0] * _BUCKETS) for _ in range(self._count)]
        histograms = statement("report_histograms", buckets=_BUCKETS)
        for place, bucket, count in database.execute(histograms).fetchall():
            found[place].histogram[bucket] = count
        timelines = statement("report_timelines", slices=_SLICES, timelines=_MOST_TIMELINES)
        for place, count, host, clock, length_ns, slices in database.execute(timelines).fetchall():
            timeline = Timeline(label=self._label(host, clock), length_ns=length_ns, slices=slices)
            found[place].timelines.append(timeline)
            found[place].timeline_count = count
        return found

    def by_rank(self) -> list[list[RankFigures]]:
        found: list[list[RankFigures]] = [[] for _ in range(self._count)]
        for place, *row in self._capture.database.execute(statement("report_ranks")).fetchall():
            figures = dict(zip(RankFigures.model_fields, row, strict=True))
            found[place].append(RankFigures(**figures))
        return found

    def _label(self, host: int, clock: str) -> str:
        source = self._capture.sources[host]
        header = source.header
        # Without a boot id, a capture shares its clock with no other.
        name = header.host if header and header.host and header.boot_id else source.label
        return name if clock == HOST_CLOCK else f"{name}, clock {clock}"
