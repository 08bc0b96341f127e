"""Events that have been read, kept in temporary Parquet files.

Those are some 2% of the size of the JSON, and DuckDB scans just the columns that it needs. A table
would be written out whole once it outgrew memory.
"""

import itertools
from collections.abc import Mapping
from pathlib import Path

from xprobe.capture.database import EVENT_COLUMNS, REQUIRED_COLUMNS, Database, create_table
from xprobe.capture.source import Source
from xprobe.events import Notice

IS_EVENT = " AND ".join(f"{name} IS NOT NULL" for name in REQUIRED_COLUMNS)
_PARQUET = (
    "compression 'lz4', parquet_version v2, dictionary_size_limit 20000, write_bloom_filter false"
)
# The one attribute of each kind that a selector can filter on.
_FACET = """CASE
    WHEN kind = 'gpu_api' THEN attrs ->> 'api'
    WHEN kind = 'nvtx' THEN attrs ->> 'domain'
    WHEN kind = 'sample' THEN attrs ->> 'sampler'
    WHEN kind IN ('memcpy', 'page_migration') THEN attrs ->> 'direction'
END"""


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
        self._parts: list[str] = []
        self._numbers = itertools.count()

    def write_part(self, rows: str, parameters: Mapping[str, object]) -> tuple[str, int]:
        """`rows` selects `source` and the model's columns. Returns a path and how many there were."""
        path = str(self.folder / f"{next(self._numbers)}.parquet")
        columns = ", ".join(f"{name}::{kind} AS {name}" for name, kind in EVENT_COLUMNS.items())
        typed = f"SELECT source::INTEGER AS source, {columns} FROM ({rows})"
        ((count,),) = self.database.execute(
            f"COPY (SELECT *, {_FACET} AS facet FROM ({typed})) TO '{path}' ({_PARQUET})",
            parameters,
        ).fetchall()
        return path, count

    def add(self, part: str, sources: list[Source]) -> None:
        """The part's `source` column must count on from the sources that are here already."""
        self._parts.append(part)
        self.sources += sources

    def finish(self) -> None:
        self.database.execute(
            "CREATE VIEW event_rows AS SELECT * EXCLUDE (file_row_number), "
            "(file_index::BIGINT << 40) + file_row_number AS line "
            f"FROM read_parquet({self._parts}, file_row_number = true) WHERE {IS_EVENT}"
        )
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

    @property
    def hosts(self) -> list[int]:
        """For each source, the first that shares its host and boot, and so its clock and pids."""
        first_of: dict[object, int] = {}
        return [
            first_of.setdefault(
                (h.host, h.boot_id) if (h := s.header) and h.boot_id else index, index
            )
            for index, s in enumerate(self.sources)
        ]
