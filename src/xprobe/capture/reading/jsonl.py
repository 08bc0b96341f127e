"""Reads Event JSONL.

DuckDB reads the events, with column types derived from the Event model. Every other line, and every
line of a file that DuckDB refuses, goes through the models, which say what is wrong and where.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import duckdb
from pydantic_core import from_json

from xprobe.capture.database import EVENT_COLUMNS, REQUIRED_COLUMNS
from xprobe.capture.reading.lines import LineIndex, numbered_lines
from xprobe.capture.reading.plain_text import PlainFile, spooled
from xprobe.capture.reading.records import (
    DEEPEST_NESTING,
    LONGEST_LINE,
    BadLine,
    parse_record,
    too_long,
)
from xprobe.capture.source import Source
from xprobe.capture.store import IS_EVENT, Capture, Part
from xprobe.errors import Code, XprobeError
from xprobe.events import Event, Header
from xprobe.kinds import FACETS

# This callback takes the error for a bad line, which is then left out.
OnBadLine = Callable[[XprobeError], None]

# This many lines of each file, evenly spread, also go through the strict models.
_SPOT_CHECKS = 1000
_READ = """SELECT * FROM read_json($path, columns = $columns, records = true,
    format = 'newline_delimited', compression = 'uncompressed', maximum_object_size = $longest)"""
# This is true of a row whose attrs have enough brackets to pass the limit on nesting.
_MAY_BE_TOO_DEEP = f"""CASE WHEN strlen(attrs) > {DEEPEST_NESTING} THEN
    strlen(attrs) - strlen(replace(replace(attrs, '[', ''), '{{', '')) >= {DEEPEST_NESTING} END"""


def is_jsonl(file: PlainFile) -> bool:
    """Says whether any of a file's first lines is a record of Event JSONL."""
    for line in file.read(0, 1 << 20).split(b"\n", 20)[:20]:
        with suppress(ValueError):
            record = from_json(line, allow_partial=line.startswith(b'{"kind":"header"'))
            if isinstance(record, dict) and "kind" in record and "ph" not in record:
                return True
    return False


def read_jsonl(capture: Capture, file: PlainFile, on_bad_line: OnBadLine | None = None) -> None:
    """Adds a file of Event JSONL to `capture`.

    With `on_bad_line`, every line goes through the models, and reading goes on after a bad one.
    """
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
        if on_bad_line or not _load(capture, file):
            rewritten = stack.enter_context(spooled(_rewritten(file, on_bad_line), file.label))
            if not _load(capture, rewritten):
                message = f"{file.label} is valid line by line, yet DuckDB cannot read it."
                raise XprobeError(Code.INTERNAL_ERROR, message, ["Please report this."])
    capture.sources[-1].is_cut_short = is_cut_short


def _load(capture: Capture, file: PlainFile) -> bool:
    """Adds a file to `capture` through DuckDB. Returns False if DuckDB refuses the file."""
    parameters = {"path": file.path, "columns": EVENT_COLUMNS, "longest": LONGEST_LINE}
    with ThreadPoolExecutor(1) as pool:
        indexing = pool.submit(LineIndex, file)
        try:
            part = capture.write_part(_READ, parameters, _likely_empty(file))
        except (duckdb.InvalidInputException, duckdb.ConversionException):
            part = None
    index = indexing.result()
    if number := index.overlong_line():
        raise too_long().error(file.label, number)
    if part is None:
        return False
    rows = _rows_for_the_models(capture, part)
    sources, starts = [Source(file.label)], []
    for row, (number, line) in zip(rows, index.rows(rows, part.row_count), strict=False):
        try:
            record = parse_record(line, file.label)
        except BadLine as fault:
            raise fault.error(file.label, number) from None
        if isinstance(record, Header) and sources[-1].header:
            sources.append(Source(file.label))
            starts.append(row)
        if record is None:
            capture.unknown_records += 1
        elif not isinstance(record, Event):
            sources[-1].add(record)
    capture.add(part, sources, starts)
    return True


def _rows_for_the_models(capture: Capture, part: Part) -> list[int]:
    """Returns, in order, the rows that are not plainly events, and a spot check of the rest."""
    query = (
        f"SELECT file_row_number FROM ({part.rows}) WHERE NOT ({IS_EVENT}) OR {_MAY_BE_TOO_DEEP}"
    )
    rows = {row for (row,) in capture.database.execute(query).fetchall()}
    # DuckDB converts what it can, such as 1.5 to 2. A spot check shows up a file of such values.
    rows.update(range(0, part.row_count, part.row_count // _SPOT_CHECKS + 1))
    return sorted(rows)


def _likely_empty(file: PlainFile) -> list[str]:
    """Returns the optional columns that appear in none of 200 excerpts from across the file."""
    size, piece = file.size, 1 << 14
    text = b"".join(file.read(at, piece) for at in range(0, size, max(size // 200, piece)))
    keys = {name: [name] for name in EVENT_COLUMNS if name not in REQUIRED_COLUMNS}
    keys["facet"] = list(FACETS.values())
    return [name for name in keys if not any(f'"{key}"'.encode() in text for key in keys[name])]


def _rewritten(file: PlainFile, on_bad_line: OnBadLine | None) -> Iterator[bytes]:
    """Yields the file as the models write it, which DuckDB can read. This is the slow path."""
    lines: list[bytes] = []
    for number, line in numbered_lines(file):
        try:
            record = parse_record(line, file.label)
            lines.append(record.line() if record else b'{"kind":"unknown"}\n')
        except BadLine as fault:
            if on_bad_line is None:
                raise fault.error(file.label, number) from None
            on_bad_line(fault.error(file.label, number))
        if len(lines) == 10_000:
            yield b"".join(lines)
            lines = []
    yield b"".join(lines)


def _whole_lines_size(file: PlainFile) -> int:
    """Returns the file's size, less a last line that a dying writer left unfinished."""
    size = file.size
    if not file.has_open_line:
        return size
    tail = file.read(max(size - LONGEST_LINE, 0), LONGEST_LINE)
    last = tail[tail.rfind(b"\n") + 1 :]
    try:
        from_json(last)
    except ValueError as error:
        # A crash can leave zeros where data was still to be written.
        stops_early = "EOF while parsing" in str(error) or last.endswith(b"\0")
        if len(last) < LONGEST_LINE and stops_early and last.strip():
            return size - len(last)
    return size
