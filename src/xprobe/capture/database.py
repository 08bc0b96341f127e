"""The DuckDB database that captures are read into."""

import tempfile
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, Literal

import duckdb
from pydantic_core import to_json

from xprobe.capture.writer import SCRATCH_LABEL, writing
from xprobe.errors import Code, XprobeError
from xprobe.events import Event, Int64, UInt64

Database = duckdb.DuckDBPyConnection

_MEMORY_LIMIT = "1200MiB"


def _sql_type(annotation: Any) -> str:
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        (annotation,) = (each for each in typing.get_args(annotation) if each is not types.NoneType)
    if typing.get_origin(annotation) is Literal:
        return f"ENUM{typing.get_args(annotation)}"
    if typing.get_origin(annotation) is Annotated:
        return {Int64: "BIGINT", UInt64: "UBIGINT"}[annotation]
    return {str: "VARCHAR", dict: "JSON"}[typing.get_origin(annotation) or annotation]


_HINTS = typing.get_type_hints(Event, include_extras=True)
EVENT_COLUMNS = {name: _sql_type(_HINTS[name]) for name in Event.model_fields}
REQUIRED_COLUMNS = [name for name, field in Event.model_fields.items() if field.is_required()]


@contextmanager
def open_database() -> Iterator[Database]:
    """It spills to a private folder, and never fetches an extension."""
    with writing(SCRATCH_LABEL):
        spill = tempfile.TemporaryDirectory(prefix="xprobe-")
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": spill.name,
        "memory_limit": _MEMORY_LIMIT,
    }
    with spill, duckdb.connect(config=settings) as database:
        database.execute("SET enable_progress_bar = false")
        try:
            yield database
        except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
            raise XprobeError(
                Code.LIMIT_EXCEEDED,
                f"Ran out of memory or of temporary space: {str(error).splitlines()[0]}",
                ["Set TMPDIR to a folder with more room, or narrow the analysis with -e."],
            ) from None


def create_table(
    database: Database, name: str, columns: Mapping[str, str], rows: Sequence[Sequence[object]]
) -> None:
    """The rows travel as one bound JSON value: that is fast, and no text of theirs becomes SQL."""
    structure = to_json([columns]).decode()
    objects = to_json([dict(zip(columns, row, strict=True)) for row in rows]).decode()
    database.execute(
        f"CREATE OR REPLACE TABLE {name} AS "
        f"SELECT unnest(from_json($1, '{structure}'), recursive := true)",
        [objects],
    )
