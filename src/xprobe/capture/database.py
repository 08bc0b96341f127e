"""The DuckDB database that captures are read into."""

import os
import tempfile
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

import duckdb
from pydantic_core import to_json

from xprobe.capture.outputs import SCRATCH_LABEL, writing
from xprobe.errors import Code, XprobeError
from xprobe.events import Event, Int64, UInt64
from xprobe.text import shorten

Database = duckdb.DuckDBPyConnection

_MEMORY_LIMIT = "1200MiB"
# Each takes its own buffers out of that limit.
_MOST_THREADS = 4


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
def open_database() -> Iterator[tuple[Database, Path]]:
    """With a private folder, to which it also spills. It never fetches an extension."""
    with writing(SCRATCH_LABEL):
        folder = tempfile.TemporaryDirectory(prefix="xprobe-")
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "temp_directory": f"{folder.name}/spill",
        "memory_limit": _MEMORY_LIMIT,
        "threads": min(len(os.sched_getaffinity(0)), _MOST_THREADS),
    }
    with folder, duckdb.connect(config=settings) as database:
        database.execute("SET enable_progress_bar = true; SET enable_progress_bar_print = false")
        # The folder's own name may hold characters that DuckDB would take for a glob.
        handle = os.open(folder.name, os.O_PATH)
        try:
            yield database, Path(f"/proc/self/fd/{handle}")
        except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
            raise XprobeError(
                Code.LIMIT_EXCEEDED,
                f"Ran out of memory or of temporary space: {first_line(error)}",
                ["Set TMPDIR to a folder with more room, or narrow the analysis with -e."],
            ) from None
        except duckdb.OutOfRangeException as error:
            raise XprobeError(
                Code.INVALID_CAPTURE,
                f"The capture's numbers are too large to compute with: {first_line(error)}",
                ["Check that its times are in nanoseconds, and that they are on one clock."],
            ) from None
        except (RuntimeError, duckdb.InterruptException) as error:
            # This is how DuckDB reports Ctrl-C.
            if "interrupt" in str(error).lower():
                raise KeyboardInterrupt from None
            raise
        finally:
            os.close(handle)


def first_line(error: Exception) -> str:
    return shorten(str(error).partition("\n")[0], 300)


def fetch_batches(database: Database, query: str) -> Iterator[list[Any]]:
    """Streams on a cursor of its own, so that other queries may run meanwhile."""
    with database.cursor() as cursor:
        cursor.execute(query)
        while rows := cursor.fetchmany(10_000):
            yield rows


def fetch_rows(database: Database, query: str) -> Iterator[Any]:
    return chain.from_iterable(fetch_batches(database, query))


def create_table(
    database: Database, name: str, columns: Mapping[str, str], rows: Sequence[Sequence[object]]
) -> None:
    """The rows travel as one bound JSON value: that is fast, and no text of theirs becomes SQL."""
    structure = to_json([columns]).decode()
    objects = to_json([dict(zip(columns, row, strict=True)) for row in rows]).decode()
    database.execute(
        f"CREATE OR REPLACE TABLE {name} AS "
        f"SELECT unnest(from_json($1, '{structure}'), max_depth := 2)",
        [objects],
    )
