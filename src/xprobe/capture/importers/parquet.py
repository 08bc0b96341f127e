"""The Parquet files that `xprobe export` writes, or any with the Event model's columns."""

from pydantic_core import from_json, to_json

from xprobe.capture.database import EVENT_COLUMNS, REQUIRED_COLUMNS
from xprobe.capture.importers.protocol import Importer
from xprobe.capture.jsonl import OnBadLine
from xprobe.capture.plain_text import PlainFile
from xprobe.capture.records import parse_record
from xprobe.capture.source import Source
from xprobe.capture.store import IS_EVENT, Capture

# Its value is a JSON list with, for each source, a list of its records that are not events.
METADATA_KEY = "xprobe"


class ParquetImporter(Importer):
    def recognises(self, path: str) -> bool:
        with open(path, "rb") as file:
            return file.read(4) == b"PAR1"

    def load(self, capture: Capture, file: PlainFile, on_bad_line: OnBadLine | None) -> None:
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
        sources = sources or [Source(file.label)]
        is_valid = f"{IS_EVENT} AND {source} BETWEEN 0 AND {len(sources) - 1}"
        rows = (
            f"SELECT {source} AS source, {columns} "
            f"FROM read_parquet($path) WHERE if({is_valid}, true, error('a row lacks a field'))"
        )
        capture.add(capture.write_part(rows, path, own_source="source"), sources)


def _sources(capture: Capture, file: PlainFile) -> list[Source]:
    query = "SELECT value FROM parquet_kv_metadata($1) WHERE key = $2::BLOB"
    found = capture.database.execute(query, [file.path, METADATA_KEY]).fetchone()
    sources = []
    for records in from_json(found[0]) if found else ():
        sources.append(Source(file.label))
        for record in filter(None, (parse_record(to_json(each), file.label) for each in records)):
            sources[-1].add(record)
    return sources
