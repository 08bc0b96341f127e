"""Splits the measurements of a capture into intervals."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from xprobe.analysis.groups import id_list
from xprobe.analysis.measure.aggregates import ROW_WARNINGS
from xprobe.analysis.measure.caveats import measurement_warnings
from xprobe.analysis.measure.chosen import by_row, choose_groups
from xprobe.analysis.measure.intervals.results import (
    Interval,
    IntervalResult,
    WholeResult,
    fields_of,
)
from xprobe.analysis.measure.intervals.zeros import add_zeros
from xprobe.analysis.measure.keys import BUILT_IN_KEYS
from xprobe.analysis.measure.measure import Analysis
from xprobe.analysis.measure.question import Question
from xprobe.analysis.measure.results import InstantCount, Measurement, MeasureResult
from xprobe.analysis.measure.statistics import largest_first, split_further
from xprobe.analysis.quality import distinct
from xprobe.analysis.relations import new_view, table_of_rows
from xprobe.analysis.values.rows import split_by_values
from xprobe.analysis.values.selection import ValueSelection
from xprobe.capture.store import Capture
from xprobe.errors import Code, XprobeError, usage_error
from xprobe.events import HOST_CLOCK, ClockPair
from xprobe.units import count_intervals, format_duration

MOST_INTERVALS = 100_000
MOST_ROWS = 200_000


def measure_by_interval(capture: Capture, question: Question, interval_ns: int) -> WholeResult:
    """Returns the result of `measure`, with that of each interval."""
    analysis = Analysis(capture, question)
    try:
        whole = analysis.result()
    except XprobeError as error:
        if error.code != Code.NO_MATCHED_SAMPLES:
            raise
        warnings = distinct(analysis.warnings)
        whole = MeasureResult(
            measurements=[], instants=[], capture=analysis.quality, warnings=warnings
        )
    intervals = list(_Splitter(analysis, interval_ns).results(whole))
    return WholeResult(**fields_of(whole), intervals=intervals)


class _Splitter:
    """Lays intervals over the time of a capture, and measures each."""

    def __init__(self, analysis: Analysis, interval_ns: int) -> None:
        self._analysis, self._interval_ns = analysis, interval_ns
        self._groups, self._question = analysis.groups, analysis.question
        self._capture, self._database = self._groups.capture, self._groups.capture.database
        query = self._question.query
        self._selection = ValueSelection(
            analysis.pairer, query, self._question.by_values, BUILT_IN_KEYS
        )
        self._chosen = choose_groups(self._groups, query, []) if self._question.has_spans else []
        self._clocks = [_clocks_of(self._capture, index) for index in self._capture.hosts]
        self._shifts = self._shifts_to_first_clock()
        self._start_ns, self._end_ns = self._bounds()
        self._count = count_intervals(self._end_ns - self._start_ns, interval_ns)
        if self._count > MOST_INTERVALS:
            raise self._too_many(f"{MOST_INTERVALS:,} intervals")

    def results(self, whole: MeasureResult) -> Iterator[IntervalResult]:
        measurements, instants = self._measurements(), self._instants()
        of_capture = [notice for notice in whole.warnings if notice.code not in ROW_WARNINGS]
        pair = next((row for row in whole.measurements if row.from_selector), None)
        labels = {
            selector: list(by_row(self._groups.selected_by(selector)))
            for selector in self._question.query.spans
        }
        for index in range(self._count):
            rows = largest_first(measurements.pop(index, []))
            counts = sorted(instants.pop(index, []), key=lambda row: (-row.count, row.label))
            result = IntervalResult(
                interval=self._interval(index),
                measurements=rows,
                instants=counts,
                capture=whole.capture,
                warnings=[*of_capture, *measurement_warnings(rows)],
            )
            present = {(row.kind, row.name) for row in rows if row.count}
            present |= {(row.kind, row.name) for row in counts}
            silent = {one: own for one, own in labels.items() if present.isdisjoint(own)}
            add_zeros(result, self._question, silent, pair)
            yield result

    def _interval(self, index: int) -> Interval:
        start_ns = self._start_ns + index * self._interval_ns
        end_ns = self._end_ns if index == self._count - 1 else start_ns + self._interval_ns
        return Interval.of(index, start_ns, end_ns, self._clocks[0] if self._clocks else None)

    def _shifts_to_first_clock(self) -> list[int]:
        """Returns what to add to each source's times. Hosts are lined up by their wall clocks."""
        known = [clocks for clocks in self._clocks if clocks]
        if len(known) < len(self._clocks):
            return [0] * len(self._clocks)
        ahead = [clocks.realtime_ns - clocks.monotonic_ns for clocks in known]
        return [ns - ahead[0] for ns in ahead]

    def _on_first_clock(self, ts_ns: str, group_id: str) -> str:
        """Returns SQL for an event's time on the first source's clock."""
        if not any(self._shifts):
            return f"{ts_ns}::HUGEINT"
        source = f"(SELECT source FROM {self._groups.table} AS own WHERE own.group_id = {group_id})"
        return f"({ts_ns}::HUGEINT + {self._shifts}[{source} + 1])"

    def _index_at(self, ts_ns: str, group_id: str) -> str:
        """Returns SQL for the number of an event's interval."""
        since_start = f"({self._on_first_clock(ts_ns, group_id)} - ({self._start_ns}))"
        return (
            f"least(greatest({since_start} // {self._interval_ns}, 0), {self._count - 1})::BIGINT"
        )

    def _bounds(self) -> tuple[int, int]:
        """Returns from when to when the captures were recorded, or else had events."""
        measured = [
            group
            for one in self._question.query.pair or ()
            for group in self._groups.selected_by(one)
        ]
        measured += self._chosen
        clocks = {group.clock for group in measured}
        if len(clocks) > 1:
            raise XprobeError(
                Code.CLOCK_ALIGNMENT_FAILED,
                "The selected events are on different clocks, so they share no intervals.",
                ["Select the events of one clock with -e."],
            )
        rows = self._database.execute(
            f"SELECT source, min(ts_ns), max(ts_ns) + 1 FROM {self._groups.events} "
            f"WHERE group_id IN ({id_list(measured)}) GROUP BY source"
        ).fetchall()
        times = {index: (first_ns, last_ns) for index, first_ns, last_ns in rows}
        for index, source in enumerate(self._capture.sources):
            if source.header and source.header.clock_pairs and clocks <= {HOST_CLOCK}:
                # This was read as the recording began, and is where live intervals begin too.
                start_ns = source.header.clock_pairs[0].monotonic_ns
                end_ns = source.footer.end_ns if source.footer else None
                times[index] = start_ns, max(end_ns or times.get(index, (0, 0))[1], start_ns)
        starts = [start_ns + self._shifts[index] for index, (start_ns, _) in times.items()]
        ends = [end_ns + self._shifts[index] for index, (_, end_ns) in times.items()]
        return min(starts, default=0), max(ends, default=0)

    def _measurements(self) -> dict[int, list[Measurement]]:
        query = self._question.query
        index = self._index_at("coalesce(end_ns, start_ns)", "coalesce(end_group, start_group)")
        # The values of spans and those of pairs are looked up in different ways.
        is_mixed = query.pair and self._question.has_spans
        values_of = None if is_mixed else partial(self._selection.all_values, pair=query.pair)
        measured, slowest = self._analysis.measured, self._question.slowest
        rows = split_further(self._groups, measured, index, slowest, values_of, MOST_ROWS)
        if rows is None:
            raise self._too_many(f"{MOST_ROWS:,} rows")
        by_interval = defaultdict(list)
        for number, row in rows:
            by_interval[number].append(row)
        return by_interval

    def _instants(self) -> dict[int, list[InstantCount]]:
        """Counts the instants. Samples are left out, as they are while recording."""
        chosen = [group for group in self._chosen if group.instants and group.kind != "sample"]
        by_interval: dict[int, list[InstantCount]] = defaultdict(list)
        if not chosen:
            return by_interval
        labels = list(by_row(chosen).items())
        numbered = [(group.id, base) for base, (_, own) in enumerate(labels) for group in own]
        columns = {"group_id": "INTEGER", "base": "INTEGER"}
        bases = table_of_rows(self._database, "bases", columns, numbered)
        query = (
            f"SELECT group_id, line, base, {self._index_at('ts_ns', 'events.group_id')} AS number "
            f"FROM {self._groups.events} AS events JOIN {bases} USING (group_id) "
            "WHERE phase = 'instant'"
        )
        if selected := self._selection.of_instants(chosen):
            query = f"FROM ({query}) JOIN {selected} USING (group_id, line)"
        instants, value_row, split = new_view(self._database, "instants", query), "0", None
        if by_values := self._selection.by_columns:
            split = split_by_values(self._database, instants, "base", by_values, weight="1")
            instants, value_row = split.instances, "value_row"
        counts = self._database.execute(
            f"SELECT number, base, {value_row} AS row, count(*) FROM {instants} GROUP BY ALL "
            f"LIMIT {MOST_ROWS + 1}"
        ).fetchall()
        if len(counts) > MOST_ROWS:
            raise self._too_many(f"{MOST_ROWS:,} rows")
        for number, base, row, count in counts:
            (kind, name), fields = labels[base][0], split.fields(row) if split else {}
            instant = InstantCount(kind=kind, name=name, count=count, selector=None, **fields)
            by_interval[number].append(instant)
        return by_interval

    def _too_many(self, most: str) -> XprobeError:
        return usage_error(
            f"The capture covers {format_duration(self._end_ns - self._start_ns)}, so an "
            f"--interval of {format_duration(self._interval_ns)} makes more than {most}.",
            "Give a longer --interval.",
        )


def _clocks_of(capture: Capture, index: int) -> ClockPair | None:
    header = capture.sources[index].header
    return header.clock_pairs[0] if header and header.clock_pairs else None
