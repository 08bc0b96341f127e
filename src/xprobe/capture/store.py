"""Keeps the events that have been read in temporary Parquet files, behind one DuckDB view.

Those files are a small fraction of the size of the JSON, and DuckDB scans just the columns that it
needs. A table would be written out whole once it outgrew memory.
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

# This SQL is true of a row that is an event, and not a header or another record.
IS_EVENT = " AND ".join(f"{name} IS NOT NULL" for name in REQUIRED_COLUMNS)
_FACET = "CASE kind {} END".format(
    " ".join(f"WHEN '{kind}' THEN attrs ->> '{key}'" for kind, key in FACETS.items())
)
# `own_source` is the index of a row's source among those of its part.
_STORED = EVENT_COLUMNS | {"facet": "VARCHAR", "own_source": "INTEGER"}
_PARQUET = (
    "compression 'lz4', parquet_version v2, dictionary_size_limit 4000, write_bloom_filter false"
)
_NOT_EMPTY = "a column was not empty after all"


@dataclass(frozen=True)
class Part:
    """Describes one temporary Parquet file, which holds the rows of one input file."""

    path: str
    row_count: int
    # These columns are all null, and are not stored.
    empty: Collection[str]

    @property
    def rows(self) -> str:
        """Returns SQL that selects all the columns, stored or not, and `file_row_number`."""
        nulls = "".join(f", NULL::{_STORED[name]} AS {name}" for name in self.empty)
        return f"SELECT *{nulls} FROM read_parquet('{self.path}', file_row_number = true)"


class Capture:
    """Holds the events and the metadata of one or more input files.

    A reader calls `write_part` and then `add` for each file. After `finish`, SQL can use:

    - the view `event_rows`. It has the Event model's columns, `facet` (see kinds.py), `source`
      (an index into `sources`), and `line`, which is unique and in file order.
    - the tables `sources` (source, host, file) and `ranks` (source, pid, rank).
    - the macro `window_of(source, ts_ns)`, which gives when the `--window` around a time opened.
    """

    def __init__(self, database: Database, folder: Path) -> None:
        self.database = database
        self.folder = folder
        self.sources: list[Source] = []
        self.warnings: list[Notice] = []
        self.unknown_records = 0
        self.skipped_lines = 0
        # The same file was given more than once.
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
        """Writes the result of the query `rows`, which has the Event model's columns, to a part.

        `own_source` is SQL for a row's source, for a file whose rows each name theirs.

        A column of nulls takes as long to write as any other, so those that are likely to be empty
        are left out. If one is not, the part is written again with them all.
        """
        path = str(self.folder / f"{next(self._numbers)}.parquet")
        casts = ", ".join(f"{name}::{kind} AS {name}" for name, kind in EVENT_COLUMNS.items())
        typed = f"SELECT {casts}, ({own_source or 'NULL'})::INTEGER AS own_source FROM ({rows})"
        empty = list(likely_empty)
        if own_source is None:
            empty.append("own_source")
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
        """Adds a part's events and its sources.

        `later_starts` are the rows at which each source after the first begins.
        """
        first_line = len(self._selects) << 40
        by_row = _source_of_row([0, *later_starts])
        self._selects.append(
            f"SELECT {', '.join(EVENT_COLUMNS)}, facet, {first_line} + file_row_number AS line, "
            f"{len(self.sources)} + coalesce(own_source, 0) + {by_row} AS source "
            f"FROM ({part.rows}) WHERE {IS_EVENT}"
        )
        self.sources += sources

    def finish(self) -> None:
        """Creates the view, the tables and the macro, once every file has been added."""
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
        self.database.execute(
            f"CREATE MACRO window_of(source, ts_ns) AS {self._window_start_sql()}"
        )

    def replace_values(self, replacements: Mapping[str, Mapping[str, str]]) -> None:
        """Replaces values in `event_rows`, and keeps its order. Each column maps old to new."""
        changes, joins = [], []
        for column, values in replacements.items():
            table = f"new_{column}"
            create_table(self.database, table, {"old": "TEXT", "new": "TEXT"}, [*values.items()])
            changes.append(f"coalesce({table}.new::{_STORED[column]}, {column}) AS {column}")
            joins.append(f"LEFT JOIN {table} ON {table}.old = {column}::VARCHAR")
        rows = f"SELECT event_rows.* REPLACE ({', '.join(changes)}) FROM event_rows"
        self.replace_events(f"{rows} {' '.join(joins)}")

    def replace_events(self, query: str) -> None:
        """Makes `event_rows` hold the rows of a query that has all its columns, and may read it."""
        path = self.folder / f"{next(self._numbers)}.parquet"
        self.database.execute(f"COPY ({query} ORDER BY line) TO '{path}' ({_PARQUET})")
        self.database.execute(f"CREATE OR REPLACE VIEW event_rows AS FROM read_parquet('{path}')")

    def _window_start_sql(self) -> str:
        """Returns SQL for when the `--window` around a time opened. Without windows, that is 0."""
        cases = "".join(
            f"WHEN source = {index} AND ts_ns >= {window.start_ns} "
            f"THEN ts_ns - (ts_ns - {window.start_ns}) % {window.period_ns} "
            for index, source in enumerate(self.sources)
            for window in reversed(source.windows)
        )
        return f"CASE {cases}ELSE 0 END" if cases else "0"

    @property
    def hosts(self) -> list[int]:
        """Returns, for each source, the index of the first source of the same host and boot.

        Sources with the same index share a clock and a set of pids.
        """
        first_of_boot: dict[tuple[str | None, str], int] = {}
        hosts = []
        for index, source in enumerate(self.sources):
            if (header := source.header) and header.boot_id:
                hosts.append(first_of_boot.setdefault((header.host, header.boot_id), index))
            else:
                hosts.append(index)
        return hosts


def _source_of_row(starts: list[int], first: int = 0) -> str:
    """Returns SQL for the index of the last of `starts` that is not past a row.

    The expression is a balanced tree, for the same reason as in `_union`.
    """
    if len(starts) == 1:
        return str(first)
    half = len(starts) // 2
    earlier, later = (
        _source_of_row(starts[:half], first),
        _source_of_row(starts[half:], first + half),
    )
    return f"CASE WHEN file_row_number < {starts[half]} THEN {earlier} ELSE {later} END"


def _union(selects: list[str]) -> str:
    """Joins queries in a balanced tree, since a chain of a thousand is too deep for DuckDB."""
    if len(selects) == 1:
        return selects[0]
    half = len(selects) // 2
    return f"({_union(selects[:half])}) UNION ALL ({_union(selects[half:])})"
