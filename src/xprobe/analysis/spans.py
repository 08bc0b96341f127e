"""Pairs the two ends of each span, into the table `samples`."""

from collections.abc import Sequence

from xprobe.analysis.shapes import Shape
from xprobe.analysis.statements import statement
from xprobe.capture.database import Database
from xprobe.events import Notice

_ENDS = (
    "SELECT *, phase = 'begin' AS is_start FROM shaped "
    "WHERE phase != 'instant' AND kind IN (SELECT unnest($kinds))"
)


def pair_spans(database: Database, shapes: Sequence[Shape]) -> list[Notice]:
    """Pairs whole kinds: the end of a span need not repeat the name of its begin."""
    database.execute(statement("samples"))
    kinds = {"kinds": sorted({shape.kind for shape in shapes})}
    database.execute(statement("spans_by_id"), kinds)
    warnings = []
    if database.execute("SELECT 1 FROM samples WHERE ambiguous LIMIT 1").fetchone():
        database.execute("TRUNCATE samples")
        events, stack = f"{_ENDS} AND span_id IS NOT NULL", "source, pid, kind, span_id"
        database.execute(statement("last_in_first_out", events=events, stack=stack), kinds)
        message = "A span_id is on more than one span. Those ends were paired last in, first out."
        warnings.append(Notice(code="DUPLICATE_SPAN_IDS", message=message))
    if any(shape.without_span_id for shape in shapes):
        events, stack = f"{_ENDS} AND span_id IS NULL", "source, pid, tid, label"
        database.execute(statement("last_in_first_out", events=events, stack=stack), kinds)
    return warnings
