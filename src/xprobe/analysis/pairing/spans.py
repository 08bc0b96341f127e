"""Pairs the two ends of each span, into the table `samples`."""

from collections.abc import Sequence
from itertools import pairwise

from xprobe.analysis.shapes import Shape
from xprobe.capture.database import Database
from xprobe.capture.statements import Statements
from xprobe.events import Notice
from xprobe.notices import NoticeCode

statement = Statements(__file__)

# Ids are paired a range at a time, so that the hash table stays in memory at any size. As ids
# mostly rise through a file, each range reads little more than its own part of it.
_EVENTS_A_RANGE = 2_000_000


def new_samples(database: Database, with_lines: bool = False) -> None:
    columns = ", start_line BIGINT, end_line BIGINT" * with_lines
    database.execute(statement("samples", line_columns=columns))


def pair_spans(
    database: Database, shapes: Sequence[Shape], with_lines: bool = False
) -> list[Notice]:
    """Pairs whole kinds, since the end of a span need not repeat the name of its begin.

    `with_lines` adds `start_line` and `end_line`, which lead back to the events.
    """
    new_samples(database, with_lines)
    chosen = ", ".join(str(shape.id) for shape in {(s.source, s.kind): s for s in shapes}.values())
    scopes = f"SELECT id_scope FROM shapes WHERE shape IN ({chosen or 'NULL'})"
    ends = (
        "SELECT *, phase = 'begin' AS is_start FROM shaped "
        f"WHERE phase != 'instant' AND id_scope IN ({scopes})"
    )
    lines = ", min(if(is_start, line, NULL)), min(if(is_start, NULL, line))" * with_lines
    for first, following in pairwise(_id_bounds(database)):
        ids = {"first_id": first, "last_id": following - 1}
        database.execute(statement("spans_by_id", events=ends, lines=lines, **ids))
    warnings = []
    if database.execute("SELECT 1 FROM samples WHERE ambiguous LIMIT 1").fetchone():
        new_samples(database, with_lines)
        with_id = f"{ends} AND span_id IS NOT NULL"
        pair_nested(database, with_id, "id_scope, pid, span_id", with_lines)
        message = "A span_id is on more than one span. Those ends were paired last in, first out."
        warnings.append(Notice(code=NoticeCode.DUPLICATE_SPAN_IDS, message=message))
    if any(shape.without_span_id for shape in shapes):
        pair_nested(database, f"{ends} AND span_id IS NULL", "source, pid, tid, label", with_lines)
    return warnings


def pair_nested(database: Database, events: str, stack: str, with_lines: bool = False) -> None:
    """Last in, first out among `events` that agree in the columns `stack`."""
    lines = ", if(is_start, line, NULL), if(is_start, next.line, line)" * with_lines
    database.execute(statement("last_in_first_out", events=events, stack=stack, lines=lines))


def _id_bounds(database: Database) -> list[int]:
    ((events,),) = database.execute("SELECT sum(begins + ends) FROM shapes").fetchall()
    bounds = {0, 2**64}
    if (ranges := (events or 0) // _EVENTS_A_RANGE + 1) > 1:
        sample = "SELECT span_id FROM event_rows WHERE line % 997 = 0 AND span_id IS NOT NULL"
        ids = sorted(each for (each,) in database.execute(sample).fetchall())
        bounds.update(ids[:: len(ids) // ranges + 1][1:])
    return sorted(bounds)


def create_nested(database: Database) -> None:
    """Creates `nested`: the table `samples` with the depth of each span on its thread."""
    database.execute(statement("nested"))
