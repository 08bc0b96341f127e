"""Defines `Importer`, and the helpers that importers share.

To add an importer:

1. Subclass `Importer` in a module of this folder, with `recognises` and `records`. rocm.py is an
   example. Override `load` only if the format is so large that DuckDB has to read it.
2. Yield a `Header` with `imported_from`, and give every event its `clock`. Use the kinds of
   kinds.py, and `span_events` for spans. Times are whole nanoseconds, and never pass through a
   float.
3. Drop nothing without a warning: put `zero_timestamps` and `not_imported` in the `Footer`.
4. For a damaged file, raise `ValueError` or `KeyError`. registry.py words the error.
5. Register the class under `xprobe.importers` in pyproject.toml, and install again.
6. Name the format in `_FORMATS` of reading/records.py and in docs/files.md, and its suffix in
   reading/folders.py. Test it on a small file of your own in tests/formats/.

A plug-in needs only steps 1 and 5, in its own package. See docs/python-api.md.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import Any

from xprobe.capture.reading.jsonl import OnBadLine, read_jsonl
from xprobe.capture.reading.plain_text import PlainFile, spooled
from xprobe.capture.store import Capture
from xprobe.common_notices import Tally
from xprobe.errors import Code, XprobeError
from xprobe.events import Event, Footer, Header, Model, Notice
from xprobe.notices import NoticeCode
from xprobe.text import listing

# A trace that counts from its own start has its first event within this time.
_LONGEST_QUIET_START_NS = 60 * 10**9


class Importer(ABC):
    """Converts the files of one format to events.

    An importer is registered in the entry-point group `xprobe.importers`, and made with no
    arguments. Each `path` names a seekable file that is already decompressed and, if it is text,
    in UTF-8.
    """

    @abstractmethod
    def recognises(self, path: str) -> bool:
        """Says whether the file's content is of this format. It should be quick."""

    def records(self, path: str) -> Iterable[Model]:
        """Yields the file's events and other records. A missing header or footer is added."""
        raise NotImplementedError

    def load(self, capture: Capture, file: PlainFile, on_bad_line: OnBadLine | None) -> None:
        """Adds the file to `capture`, by writing its `records` as Event JSONL and reading that.

        This is not public. Built-in importers override it to read through DuckDB.
        """
        times = _Times()
        with ExitStack() as stack:
            records = times.noting(self.records(file.path))
            converted = stack.enter_context(spooled(_lines(records), file.label))
            if times.zeros and starts_far_from_zero(times.first_ns, times.last_ns):
                # The events at 0 turn out to be unmeasured, so convert again without them.
                capture.warnings += zero_timestamps(times.zeros)
                records = (record for record in self.records(file.path) if not _is_at_zero(record))
                converted = stack.enter_context(spooled(_lines(records), file.label))
            converted.is_cut_short = file.is_cut_short
            read_jsonl(capture, converted)


def span_events(
    start_ns: int,
    end_ns: int | None,
    shared: dict[str, Any],
    details: dict[str, Any],
    **fields: Any,
) -> Iterator[Event]:
    """Yields a span's begin and, if it has an `end_ns`, its end.

    The `shared` attributes go on both, since selectors filter on them. The `details` go only on the
    begin. An attribute that is None is left out.
    """
    known = {key: value for key, value in (shared | details).items() if value is not None}
    yield Event(phase="begin", ts_ns=start_ns, attrs=known or None, **fields)
    if end_ns is not None:
        attrs = {key: value for key, value in known.items() if key in shared}
        yield Event(phase="end", ts_ns=end_ns, attrs=attrs or None, **fields)


def starts_far_from_zero(first_ns: int | None, last_ns: int | None) -> bool:
    """Says whether a time of 0 cannot be real, given the first and last of a trace's other times.

    Many traces count from their own start, and so rightly have events at 0.
    """
    if first_ns is None or last_ns is None:
        return False
    return first_ns > max(last_ns - first_ns, _LONGEST_QUIET_START_NS)


def zero_timestamps(count: int) -> list[Notice]:
    """Returns the warning that `count` records were left out as unmeasured, if any were."""
    if not count:
        return []
    text = "Left out {} with a timestamp of 0, which means unmeasured."
    return [Tally.of(NoticeCode.ZERO_TIMESTAMPS, text, "record", count)]


def not_imported(names: Sequence[str]) -> list[Notice]:
    """Returns the warning that these tables or buffers were not read, if there are any."""
    if not names:
        return []
    message = f"The trace also has records that xprobe does not read: {listing(names)}."
    return [Notice(code=NoticeCode.NOT_IMPORTED, message=message, names=list(names))]


def several_joined(label: str, files: str) -> XprobeError:
    """Returns the error for concatenated binary files, of which only one would be read."""
    return XprobeError(
        Code.INVALID_CAPTURE,
        f"{label} is several {files} joined end to end.",
        ["Give each as a file of its own: they are measured together."],
    )


class _Times:
    """Counts the events at time 0, and keeps the range of the other times."""

    def __init__(self) -> None:
        self.zeros = 0
        self.first_ns: int | None = None
        self.last_ns: int | None = None

    def noting(self, records: Iterable[Model]) -> Iterator[Model]:
        """Yields the records unchanged, and notes their times."""
        for record in records:
            if _is_at_zero(record):
                self.zeros += 1
            elif isinstance(record, Event):
                self.first_ns = min(self.first_ns or record.ts_ns, record.ts_ns)
                self.last_ns = max(self.last_ns or record.ts_ns, record.ts_ns)
            yield record


def _is_at_zero(record: Model) -> bool:
    return isinstance(record, Event) and record.ts_ns == 0


def _lines(records: Iterable[Model]) -> Iterator[bytes]:
    """Yields records as Event JSONL, and then a header and a footer if there were none."""
    remaining = iter(records)
    seen: set[type] = set()
    while batch := list(islice(remaining, 10_000)):
        seen.update(map(type, batch))
        yield b"".join(record.line() for record in batch)
    for model in (Header, Footer):
        if model not in seen:
            yield model().line()
