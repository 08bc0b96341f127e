"""Chrome's trace JSON: plain, as PyTorch's profiler (Kineto) writes it, or from `xprobe export`."""

import mmap
import re
from collections.abc import Iterator
from typing import Any

import duckdb
import msgspec

from xprobe.capture.database import Database
from xprobe.capture.importers.chrome_text import TraceText
from xprobe.capture.importers.gaps import zero_timestamps
from xprobe.capture.importers.protocol import Importer
from xprobe.capture.jsonl import OnBadLine
from xprobe.capture.plain_text import PlainFile, spooled
from xprobe.capture.records import LONGEST_LINE
from xprobe.capture.source import Source
from xprobe.capture.statements import Statements
from xprobe.capture.store import Capture
from xprobe.events import Footer, Header, Loss, Notice, ProcessRecord, ThreadRecord
from xprobe.text import counted

statement = Statements(__file__)

# Read in any other way than straight into a DECIMAL, a timestamp passes through a double.
_COLUMNS = (
    dict.fromkeys(("ph", "cat", "name", "pid", "tid", "id", "id2"), "VARCHAR")
    | dict.fromkeys(("ts", "dur"), "DECIMAL(22, 3)")
    | dict.fromkeys(("args", "xprobe"), "JSON")
)
_NOT_VALID = (
    msgspec.DecodeError,
    ValueError,
    duckdb.InvalidInputException,
    duckdb.ConversionException,
)


class ChromeImporter(Importer):
    def recognises(self, path: str) -> bool:
        with open(path, "rb") as file:
            start = file.read(4096)
            if not start.lstrip().startswith(b"{"):
                return bool(re.match(rb"\s*\[\s*[{\]]", start))
            with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                return data.find(b'"traceEvents"') >= 0

    def load(self, capture: Capture, file: PlainFile, on_bad_line: OnBadLine | None) -> None:
        database, text = capture.database, TraceText()
        try:
            _stage(database, text.valid_lines(file))
        except _NOT_VALID:
            _stage(database, text.salvaged_lines(file, on_bad_line))
        if not database.execute("SELECT 1 FROM chrome LIMIT 1").fetchone():
            raise ValueError(
                "it has no event with a `ph`. Event JSONL has one object a line, not a list"
            )
        base_ns = int(text.metadata.get("baseTimeNanoseconds") or 0)
        database.execute(statement("chrome_ids"))
        part = capture.write_part(
            statement("chrome_events"), {"base_ns": base_ns}, ("seq", "probe")
        )
        source = _source(database, file.label, text)
        source.is_cut_short = text.is_cut_short or file.is_cut_short
        capture.add(part, [source])
        database.execute("DROP TABLE chrome")


def _stage(database: Database, lines: Iterator[bytes]) -> None:
    with spooled(lines, "events") as file:
        parameters = {"path": file.path, "columns": _COLUMNS, "longest": LONGEST_LINE}
        database.execute(statement("chrome_stage"), parameters)


def _source(database: Database, label: str, text: TraceText) -> Source:
    source, metadata = Source(label), text.metadata
    ((unmeasured,),) = database.execute("SELECT count(*) FROM chrome WHERE unmeasured").fetchall()
    warnings = zero_timestamps(unmeasured)
    if text.repaired:
        message = f"Repaired {counted(text.repaired, 'name')} with unescaped quotes in {label}."
        warnings.append(Notice(code="NAMES_REPAIRED", message=message))
    # What an export knew of its capture's quality must survive the trip.
    exported: dict[str, Any] = metadata.get("xprobe") or {}
    source.add(Header(imported_from="chrome", min_duration_ns=exported.get("min_duration_ns")))
    if exported.get("dropped"):
        source.add(Loss(collector="exported", count=exported["dropped"]))
    if exported.get("complete", True):
        source.add(Footer())
    assert source.header
    source.header.warnings = warnings
    rank = (metadata.get("distributedInfo") or {}).get("rank")
    for pid, tid, name in database.execute(statement("chrome_names")).fetchall():
        if tid is None:
            source.add(
                ProcessRecord(
                    pid=pid, command=name, rank=exported.get("ranks", {}).get(str(pid), rank)
                )
            )
        else:
            source.add(ThreadRecord(pid=pid, tid=tid, name=name))
    return source
