"""Reads captures into the table `events`.

DuckDB reads the events, with column types derived from the Event model. Every other line, and any
line that DuckDB refuses, goes through the models themselves, which say what is wrong and where.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import duckdb
from pydantic_core import from_json

from xprobe.capture.database import EVENT_COLUMNS, REQUIRED_COLUMNS, Database, open_database
from xprobe.capture.lines import LineIndex, numbered_lines
from xprobe.capture.plain_text import PlainFile, open_plain, spooled
from xprobe.capture.records import LONGEST_LINE, BadLine, parse_record
from xprobe.capture.source import Source
from xprobe.errors import Code, XprobeError
from xprobe.events import Event, Header

_STRICT_SAMPLE = 1000
_IS_EVENT = " AND ".join(f"{name} IS NOT NULL" for name in REQUIRED_COLUMNS)


class Capture:
    """`events` has the Event model's columns, `source` (an index into `sources`) and `line`."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.sources: list[Source] = []
        self.unknown_records = 0
        self._rows = 0
        columns = ", ".join(f"{name} {kind}" for name, kind in EVENT_COLUMNS.items())
        database.execute(f"CREATE TABLE records (source INTEGER, {columns})")
        database.execute(
            f"CREATE VIEW events AS SELECT *, rowid AS line FROM records WHERE {_IS_EVENT}"
        )

    def read_jsonl(self, file: PlainFile) -> None:
        with ExitStack() as stack:
            is_cut_short = file.is_cut_short
            if (whole := _whole_lines_size(file)) < file.size:
                is_cut_short = True
                file = stack.enter_context(spooled(file.chunks(whole), file.label))
            if not any(chunk.strip() for chunk in file.chunks()):
                raise XprobeError(
                    Code.INVALID_CAPTURE,
                    f"{file.label} {'holds no whole line' if is_cut_short else 'is empty'}.",
                    ["Record a capture with `xprobe trace`, and check that it exits with 0."],
                )
            try:
                self._load(file)
            except (duckdb.InvalidInputException, duckdb.ConversionException):
                self._load(stack.enter_context(spooled(self._rewritten(file), file.label)))
        self.sources[-1].is_cut_short = is_cut_short

    def _load(self, file: PlainFile) -> None:
        first_row, first_source = self._rows, len(self.sources)
        with ThreadPoolExecutor(1) as pool:
            index = pool.submit(LineIndex, file)
            ((row_count,),) = self.database.execute(
                "INSERT INTO records SELECT $1, * FROM read_json($2, format = 'newline_delimited', "
                "records = true, compression = 'uncompressed', columns = $3, "
                "maximum_object_size = $4)",
                [first_source, file.path, EVENT_COLUMNS, LONGEST_LINE],
            ).fetchall()
        self._rows += row_count
        others = self.database.execute(
            f"SELECT rowid - $1 FROM records WHERE rowid >= $1 AND NOT ({_IS_EVENT}) ORDER BY 1",
            [first_row],
        ).fetchall()
        # DuckDB converts what it can, such as 1.5 to 2. A sample shows up a file of such values.
        sample = range(0, row_count, row_count // _STRICT_SAMPLE + 1)
        rows = sorted({row for (row,) in others}.union(sample))
        self.sources.append(Source(file.label))
        for row, (number, line) in zip(rows, index.result().rows(rows, row_count), strict=False):
            try:
                record = parse_record(line, file.label)
            except BadLine as fault:
                raise fault.error(file.label, number) from None
            if isinstance(record, Header) and self.sources[-1].header:
                self.sources.append(Source(file.label))
                self.database.execute(
                    "UPDATE records SET source = $1 WHERE rowid >= $2",
                    [len(self.sources) - 1, first_row + row],
                )
            if record is None:
                self.unknown_records += 1
            elif not isinstance(record, Event):
                self.sources[-1].add(record)

    def _rewritten(self, file: PlainFile) -> Iterator[bytes]:
        """The file as the models would write it. This is the slow way, a line at a time."""
        lines: list[bytes] = []
        for number, line in numbered_lines(file):
            try:
                record = parse_record(line, file.label)
            except BadLine as fault:
                raise fault.error(file.label, number) from None
            lines.append(record.line() if record else b'{"kind":"unknown"}\n')
            if len(lines) == 10_000:
                yield b"".join(lines)
                lines = []
        yield b"".join(lines)


def _whole_lines_size(file: PlainFile) -> int:
    """The size without a last line that a dying writer left unfinished."""
    size = file.size
    if file.read(max(size - 1, 0), 1) in (b"\n", b""):
        return size
    tail = file.read(max(size - LONGEST_LINE, 0), LONGEST_LINE)
    last = tail[tail.rfind(b"\n") + 1 :]
    try:
        from_json(last)
    except ValueError:
        # A crash can leave zeros where data was still to be written.
        if len(last) < LONGEST_LINE and last.lstrip().startswith((b"{", b"\0")):
            return size - len(last)
    return size


@contextmanager
def read_captures(paths: Sequence[str]) -> Iterator[Capture]:
    with open_database() as database:
        capture = Capture(database)
        for path in paths:
            with open_plain(path) as file:
                capture.read_jsonl(file)
        yield capture
