"""`query`: the user's own SQL over the views `events`, `spans`, `stacks` and `frames`."""

import math
import re
from typing import Any

import duckdb
from pydantic_core import from_json, to_jsonable_python

from xprobe.analysis.measure.caveats import read_quality
from xprobe.analysis.measure.results import CaptureQuality
from xprobe.analysis.pairing.spans import create_nested, pair_spans
from xprobe.analysis.profiles.stacks import Stacks
from xprobe.analysis.shapes import Shapes
from xprobe.capture.database import first_line
from xprobe.capture.statements import Statements
from xprobe.capture.store import Capture
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.results import Result

statement = Statements(__file__)

_HINT = (
    "The views are `events`, `spans`, `stacks` and `frames`. "
    "`--sql 'DESCRIBE spans'` lists a view's columns."
)
# Python has no faithful type for these, or needs another package for it.
_AS_TEXT = re.compile("TIME|DATE|INTERVAL|BLOB|BIT|UUID")


class QueryResult(Result):
    columns: list[str]
    rows: list[list[Any]]
    capture: CaptureQuality
    warnings: list[Notice]


def query(capture: Capture, sql: str) -> QueryResult:
    database, shapes = capture.database, Shapes(capture)
    quality, warnings = read_quality(capture, sum(shape.events for shape in shapes.all))
    # Pairing is most of the work, and SQL that never says `spans` has no use for it.
    warnings += pair_spans(database, shapes.all if "spans" in sql.lower() else [], with_lines=True)
    create_nested(database)
    Stacks(capture).create_public_tables(are_wanted=bool(re.search("(?i)stacks|frames", sql)))
    database.execute(statement("public_views"))
    # From here on nothing else can be read, written or downloaded.
    database.execute("SET allowed_directories = $1", [[f"{capture.folder}/"]])
    database.execute("SET enable_external_access = false; SET lock_configuration = true")
    try:
        relation = database.sql(sql)
        if relation is None:
            raise XprobeError(
                Code.INVALID_QUERY, "The SQL returns no rows.", ["End it with a SELECT."]
            )
        columns, types = relation.columns, [str(each) for each in relation.types]
        if any(map(_AS_TEXT.search, types)):
            casts = [
                f"#{at}" + "::VARCHAR" * bool(_AS_TEXT.search(t)) for at, t in enumerate(types, 1)
            ]
            relation = relation.project(", ".join(casts))
        rows = [list(map(_plain, row, types)) for row in relation.fetchall()]
    except (duckdb.OutOfMemoryException, duckdb.InterruptException):
        raise
    except duckdb.Error as error:
        more = [line for line in str(error).splitlines()[1:3] if line.startswith(("Cand", "Did"))]
        raise XprobeError(Code.INVALID_QUERY, first_line(error), [*more, _HINT]) from None
    return QueryResult(columns=columns, rows=rows, capture=quality, warnings=warnings)


def _plain(value: Any, sql_type: str) -> Any:
    if value is None:
        return None
    if sql_type == "JSON":
        return from_json(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return (
        value if isinstance(value, int | float | str) else to_jsonable_python(value, fallback=str)
    )
