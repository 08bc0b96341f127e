"""Events that have been read, kept in temporary Parquet files.

Those are a small fraction of the size of the JSON, and DuckDB scans just the columns that it needs.
A table would be written out whole once it outgrew memory.
"""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import duckdb

from xprobe.capture.database import EVENT_COLUMNS, REQUIRED_COLUMNS, Database, create_table
from xprobe.capture.source import Source
from xprobe.events import Notice
from xprobe.kinds import FACETS

IS_EVENT = " AND ".join(f"{name} IS NOT NULL" for name in REQUIRED_COLUMNS)
_FACET = "CASE kind {} END".format(
    " ".join(f"WHEN '{kind}' THEN attrs ->> '{key}'" for kind, key in FACETS.items())
)
# `own_source` counts from 0 in each part.
_STORED = EVENT_COLUMNS | {"facet": "VARCHAR", "own_source": "INTEGER"}
_PARQUET = (
    "compression 'lz4', parquet_version v2, dictionary_size_limit 4000, write_bloom_filter false"
)
_NOT_EMPTY = "a column was not empty after all"


@dataclass(frozen=True)
class Part:
    path: str
    row_count: int
    empty: Collection[str]

    @property
    def rows(self) -> str:
        """SQL for all its columns, and `file_row_number`."""
        nulls = "".join(f", NULL::{_STORED[name]} AS {name}" for name in self.empty)
        return f"SELECT *{nulls} FROM read_parquet('{self.path}', file_row_number = true)"


class Capture:
    """One or more files, read.

    The view `event_rows` has the Event model's columns, `source` (an index into `sources`),
    `facet`, and `line`, which is unique and in file order.
    """

    def __init__(self, database: Database, folder: Path) -> None:
        self.database = database
        self.folder = folder
        self.sources: list[Source] = []
        self.warnings: list[Notice] = []
        self.unknown_records = 0
        self.skipped_lines = 0
        self.has_repeats = False
        self._selects: list[str] = []
        self._numbers = itertools.count()

    def write_part(
        self,
        rows: str,
        parameters: Mapping[str, object],
        likely_empty: Collection[str] = (),
        own_source: str | None = None,
    ) -> Part:
        """`rows` selects the model's columns.

        A column of nulls takes as long to write as any other, so those that are likely to be empty
        are left out. If one is not, the part is written again with them all.
        """
        path = str(self.folder / f"{next(self._numbers)}.parquet")
        casts = ", ".join(f"{name}::{kind} AS {name}" for name, kind in EVENT_COLUMNS.items())
        typed = f"SELECT {casts}, ({own_source or 'NULL'})::INTEGER AS own_source FROM ({rows})"
        empty = [*likely_empty, *["own_source"] * (own_source is None)]
        kept = ", ".join(name for name in _STORED if name not in empty)
        as_expected = " AND ".join(f"{name} IS NULL" for name in likely_empty) or "true"
        select = (
            f"SELECT {kept} FROM (SELECT *, {_FACET} AS facet FROM ({typed})) "
            f"WHERE if({as_expected}, true, error('{_NOT_EMPTY}'))"
        )
        try:
            copied = self.database.execute(f"COPY ({select}) TO '{path}' ({_PARQUET})", parameters)
        except duckdb.InvalidInputException as error:
            if not likely_empty or _NOT_EMPTY not in str(error):
                raise
            return self.write_part(rows, parameters, (), own_source)
        return Part(path, copied.fetchall()[0][0], empty)

    def add(self, part: Part, sources: list[Source], later_starts: Collection[int] = ()) -> None:
        """`later_starts` are the rows at which each source after the first begins."""
        first_line = len(self._selects) << 40
        own = _run_of_row([0, *later_starts])
        self._selects.append(
            f"SELECT {', '.join(EVENT_COLUMNS)}, facet, {first_line} + file_row_number AS line, "
            f"{len(self.sources)} + coalesce(own_source, 0) + {own} AS source "
            f"FROM ({part.rows}) WHERE {IS_EVENT}"
        )
        self.sources += sources

    def finish(self) -> None:
        self.database.execute(f"CREATE VIEW event_rows AS {_union(self._selects)}")
        columns = {"source": "INTEGER", "host": "INTEGER", "file": "VARCHAR"}
        labels = [source.label for source in self.sources]
        rows = list(zip(range(len(labels)), self.hosts, labels, strict=True))
        create_table(self.database, "sources", columns, rows)
        ranks = [
            (index, pid, process.rank)
            for index, source in enumerate(self.sources)
            for pid, process in source.processes.items()
        ]
        columns = {"source": "INTEGER", "pid": "BIGINT", "rank": "BIGINT"}
        create_table(self.database, "ranks", columns, ranks)
        self.database.execute(f"CREATE MACRO window_of(source, ts_ns) AS {self._openings()}")

    def replace_values(self, replacements: Mapping[str, Mapping[str, str]]) -> None:
        """Rewrites `event_rows` in its order. For each column, old values map to new ones."""
        changes, joins = [], []
        for column, values in replacements.items():
            table = f"new_{column}"
            create_table(self.database, table, {"old": "TEXT", "new": "TEXT"}, [*values.items()])
            changes.append(f"coalesce({table}.new::{_STORED[column]}, {column}) AS {column}")
            joins.append(f"LEFT JOIN {table} ON {table}.old = {column}::VARCHAR")
        rows = f"SELECT event_rows.* REPLACE ({', '.join(changes)}) FROM event_rows"
        path = self.folder / f"{next(self._numbers)}.parquet"
        self.database.execute(
            f"COPY ({rows} {' '.join(joins)} ORDER BY line) TO '{path}' ({_PARQUET})"
        )
        self.database.execute(f"CREATE OR REPLACE VIEW event_rows AS FROM read_parquet('{path}')")

    def _openings(self) -> str:
        """SQL for when the `--window` around a time opened. Without windows, it is 0."""
        cases = "".join(
            f"WHEN source = {index} AND ts_ns >= {each.start_ns} "
            f"THEN ts_ns - (ts_ns - {each.start_ns}) % {each.period_ns} "
            for index, source in enumerate(self.sources)
            for each in reversed(source.windows)
        )
        return f"CASE {cases}ELSE 0 END" if cases else "0"

    @property
    def hosts(self) -> list[int]:
        """For each source, the first that shares its host and boot, and so its clock and pids."""
        first_of: dict[object, int] = {}
        headers = [source.header for source in self.sources]
        return [
            first_of.setdefault(
                (each.host, each.boot_id) if each and each.boot_id else index, index
            )
            for index, each in enumerate(headers)
        ]


def _run_of_row(starts: list[int], first: int = 0) -> str:
    """SQL for the index of the last start that is not past the row. Balanced, like `_union`."""
    if not (half := len(starts) // 2):
        return str(first)
    earlier, later = _run_of_row(starts[:half], first), _run_of_row(starts[half:], first + half)
    return f"CASE WHEN file_row_number < {starts[half]} THEN {earlier} ELSE {later} END"


def _union(selects: list[str]) -> str:
    """As a balanced tree: a chain of a thousand files would be too deep for DuckDB."""
    half = len(selects) // 2
    return (
        f"({_union(selects[:half])}) UNION ALL ({_union(selects[half:])})" if half else selects[0]
    )
