"""Imports the Parquet files that `xprobe export` writes, or any with the Event model's columns."""

import mmap

from pydantic_core import from_json

from xprobe.capture.database import EVENT_COLUMNS, REQUIRED_COLUMNS
from xprobe.capture.embedded import embedded_sources
from xprobe.capture.importers.protocol import (
    Importer,
    several_joined,
    starts_far_from_zero,
    zero_timestamps,
)
from xprobe.capture.reading.jsonl import OnBadLine
from xprobe.capture.reading.plain_text import PlainFile
from xprobe.capture.source import Source
from xprobe.capture.store import IS_EVENT, Capture

# An export keeps the capture's metadata under this key of the file's own metadata.
METADATA_KEY = "xprobe"
_TIMES = """SELECT count(*) FILTER (ts_ns = 0), min(nullif(ts_ns, 0)), max(nullif(ts_ns, 0))
FROM read_parquet($path)"""


class ParquetImporter(Importer):
    """Checks a file's columns, and has DuckDB copy its rows."""

    def recognises(self, path: str) -> bool:
        with open(path, "rb") as file:
            return file.read(4) == b"PAR1"

    def load(self, capture: Capture, file: PlainFile, on_bad_line: OnBadLine | None) -> None:
        with mmap.mmap(file.fd, 0, prot=mmap.PROT_READ) as data:
            if data.find(b"\0PAR1PAR1") >= 0:
                raise several_joined(file.label, "Parquet files")
        database, path = capture.database, {"path": file.path}
        described = database.execute("DESCRIBE FROM read_parquet($path)", path).fetchall()
        types = {name: kind for name, kind, *_ in described}
        for name in REQUIRED_COLUMNS:
            if name not in types:
                raise KeyError(name)
        if not types["ts_ns"].endswith(("INT", "INTEGER")):
            raise ValueError(f"ts_ns is {types['ts_ns']}, and must be an integer")
        sources = _sources(capture, file)
        columns = ", ".join(name if name in types else f"NULL AS {name}" for name in EVENT_COLUMNS)
        source = "source" if "source" in types and sources else "0"
        is_measured = "true"
        if not sources:
            sources = [Source(file.label)]
            ((zeros, first_ns, last_ns),) = database.execute(_TIMES, path).fetchall()
            if zeros and starts_far_from_zero(first_ns, last_ns):
                capture.warnings += zero_timestamps(zeros)
                is_measured = "ts_ns != 0"
        is_valid = f"{IS_EVENT} AND {source} BETWEEN 0 AND {len(sources) - 1}"
        rows = (
            f"SELECT {source} AS source, {columns} "
            "FROM read_parquet($path) "
            f"WHERE if({is_valid}, {is_measured}, error('a row lacks a field'))"
        )
        capture.add(capture.write_part(rows, path, own_source="source"), sources)


def _sources(capture: Capture, file: PlainFile) -> list[Source]:
    """Returns the sources that an export carries. Another tool's file has none."""
    query = "SELECT value FROM parquet_kv_metadata($1) WHERE key = $2::BLOB"
    found = capture.database.execute(query, [file.path, METADATA_KEY]).fetchone()
    return embedded_sources(from_json(found[0]) if found else (), file.label)
