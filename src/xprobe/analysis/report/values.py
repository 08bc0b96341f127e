"""Splits each row's latencies by each value that its events have."""

from collections.abc import Sequence
from itertools import groupby

from xprobe.analysis.measure.measure import Analysis
from xprobe.analysis.measure.results import Measurement
from xprobe.analysis.relations import Relation
from xprobe.analysis.report.results import ValueFigures, ValueTable
from xprobe.analysis.values.joining import pairs_with_values, spans_with_values
from xprobe.analysis.values.lookup import ValueLookup, decode_value
from xprobe.capture.database import Statements, fetch_rows
from xprobe.values.showing import show_value

statement = Statements(__file__)

_MOST_ROWS = 100
_LARGEST, _SLOWEST = 12, 6
_VALUE_WIDTH = 120


def value_tables(
    analysis: Analysis, latencies: Relation, rows: Sequence[Measurement]
) -> list[ValueTable]:
    """Returns the tables of the first few rows. `latencies` is that of `Charted`."""
    capture, query = analysis.groups.capture, analysis.question.query
    if not (all_values := ValueLookup(capture, query.values).all_values()):
        return []
    columns = {"all_values": all_values}

    def instances(are_pairs: bool) -> str:
        places = (
            str(place)
            for place, row in enumerate(rows[:_MOST_ROWS])
            if bool(row.from_selector) == are_pairs
        )
        return f"(FROM {latencies} WHERE place IN ({', '.join(places) or 'NULL'}))"

    valued = spans_with_values(analysis.groups, instances(are_pairs=False), columns)
    if query.pair:
        of_pairs = pairs_with_values(
            analysis.pairer, instances(are_pairs=True), query.pair, columns
        )
        valued = f"({valued}) UNION ALL ({of_pairs})"
    found = fetch_rows(
        capture.database,
        statement("value_figures", valued=valued, largest=_LARGEST, slowest=_SLOWEST),
    )
    return [
        ValueTable(
            row=place, name=name, distinct=distinct, figures=[_figures(*row[3:]) for row in own]
        )
        for (place, name, distinct), own in groupby(found, key=lambda row: row[:3])
        # The row of one value has only that.
        if name not in (rows[place].values or ())
    ]


def _figures(text: str, count: int, p50: int, p99: int, most: int, total: int) -> ValueFigures:
    shown = show_value(decode_value(text), _VALUE_WIDTH)
    return ValueFigures(text=shown, count=count, p50=p50, p99=p99, max=most, total=total)
