"""One capture of a `diff`, and the intervals of the changes between two."""

from collections.abc import Iterable
from dataclasses import dataclass

from xprobe.analysis.diff.results import Change
from xprobe.analysis.diff.significance import margin, matching_ranks
from xprobe.analysis.measure.caveats import distinct
from xprobe.analysis.measure.limits import METRICS, value_of
from xprobe.analysis.measure.measure import Analysis, Question
from xprobe.analysis.measure.results import QUANTILES, Measurement, nearest_rank
from xprobe.analysis.measure.statistics import identity
from xprobe.capture.database import create_table, fetch_rows
from xprobe.capture.statements import Statements
from xprobe.capture.store import Capture
from xprobe.errors import XprobeError

statement = Statements(__file__)

_RANKED = QUANTILES | {"max": 1000}
_VARIANCES = """SELECT number, coalesce(var_samp(latency_ns), 0)
FROM measured JOIN (SELECT number, measurement FROM figures) USING (measurement) GROUP BY number"""


@dataclass(frozen=True, slots=True)
class Row:
    """A measurement, in a fifth of the model's memory. A capture can have 100,000 of them."""

    number: int
    kind: str
    name: str
    count: int
    variance: float
    _values: tuple[float, ...]
    _json: str

    @classmethod
    def of(cls, number: int, measurement: Measurement, variance: float) -> "Row":
        values = tuple(value_of(measurement, metric) or 0 for metric in METRICS)
        packed = measurement.model_dump_json(exclude_unset=True)
        kind, name, count = measurement.kind, measurement.name, measurement.count
        return cls(number, kind, name, count, variance, values, packed)

    def value(self, metric: str) -> float:
        return self._values[METRICS.index(metric)]

    def measurement(self) -> Measurement:
        return Measurement.model_validate_json(self._json)


class Measured:
    """The rows of one capture that have latencies, by what identifies them in the other."""

    def __init__(self, capture: Capture, question: Question) -> None:
        self._database = capture.database
        analysis = Analysis(capture, question)
        self.quality, self.warnings = analysis.quality, distinct(analysis.warnings)
        self.why_empty: XprobeError | None = None
        try:
            analysis.require_samples()
        except XprobeError as error:
            self.why_empty = error
        variances = {} if self.why_empty else dict(fetch_rows(self._database, _VARIANCES))
        self.rows: dict[tuple[object, ...], Row] = {}
        # Each model is let go as it is packed, so that both are never held in full.
        for number in [*analysis.numbered]:
            if (each := analysis.numbered.pop(number)).count:
                self.rows[identity(each)] = Row.of(number, each, variances[number])

    def order_statistics(self, wanted: set[tuple[int, int]]) -> dict[tuple[int, int], int]:
        """For each row's number and a rank from 1, the latency of that rank."""
        if not wanted:
            return {}
        columns = {"number": "BIGINT", "rank": "BIGINT"}
        create_table(self._database, "wanted_ranks", columns, [*wanted])
        rows = fetch_rows(self._database, statement("order_statistics"))
        return {(number, rank): value for number, rank, value in rows}


def changes(
    new: Measured, pairs: Iterable[tuple[Row, Row]], metric: str, risk: float
) -> list[Change]:
    """For each base row and its row of `new`: an interval that is wrong with probability `risk`."""
    if metric in _RANKED:
        return _percentile_changes(new, [*pairs], metric, risk)
    return [_sum_change(before, after, metric, risk) for before, after in pairs]


def _percentile_changes(
    new: Measured, pairs: list[tuple[Row, Row]], metric: str, risk: float
) -> list[Change]:
    ranks = [
        matching_ranks(before.count, nearest_rank(before.count, _RANKED[metric]), after.count, risk)
        for before, after in pairs
    ]
    latencies = new.order_statistics(
        {
            (after.number, rank)
            for (_, after), both in zip(pairs, ranks, strict=True)
            for rank in both
            if 1 <= rank <= after.count
        }
    )
    found = []
    for (before, after), both in zip(pairs, ranks, strict=True):
        base_value = before.value(metric)
        bounds = (latencies.get((after.number, rank)) for rank in both)
        low, high = (None if each is None else each - base_value for each in bounds)
        found.append(Change.of(base_value, after.value(metric), low, high))
    return found


def _sum_change(before: Row, after: Row, metric: str, risk: float) -> Change:
    """Of the count, which is exact, or of the mean or the total."""
    base_value, new_value = before.value(metric), after.value(metric)
    change = new_value - base_value
    half = 0 if metric == "count" else margin(_spread(before, metric), _spread(after, metric), risk)
    if half is None:
        return Change.of(base_value, new_value, None, None)
    return Change.of(base_value, new_value, change - half, change + half)


def _spread(row: Row, metric: str) -> tuple[int, float]:
    """The count, and the variance of the mean or of the total."""
    return row.count, row.variance * row.count if metric == "total" else row.variance / row.count
