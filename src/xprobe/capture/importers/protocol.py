"""What an importer is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any

from xprobe.capture.importers.gaps import starts_far_from_zero, zero_timestamps
from xprobe.capture.reading.jsonl import OnBadLine, read_jsonl
from xprobe.capture.reading.plain_text import PlainFile, spooled
from xprobe.capture.store import Capture
from xprobe.events import Event, Footer, Header, Model


class Importer(ABC):
    """Registered in the entry-point group `xprobe.importers`, and made with no arguments.

    `path` names a seekable file that is already decompressed and, if it is text, in UTF-8.
    """

    @abstractmethod
    def recognises(self, path: str) -> bool:
        """Whether the file's content is of this format. It should be quick."""

    def records(self, path: str) -> Iterable[Model]:
        """Events, and any other records. A header and a footer are added if there are none."""
        raise NotImplementedError

    def load(self, capture: Capture, file: PlainFile, on_bad_line: OnBadLine | None) -> None:
        """Not public: built-in importers override it to read through DuckDB."""
        times = _Times()
        with ExitStack() as stack:
            records = times.noting(self.records(file.path))
            converted = stack.enter_context(spooled(_lines(records), file.label))
            if times.zeros and starts_far_from_zero(times.first_ns, times.last_ns):
                capture.warnings += zero_timestamps(times.zeros)
                records = (each for each in self.records(file.path) if not _is_at_zero(each))
                converted = stack.enter_context(spooled(_lines(records), file.label))
            converted.is_cut_short = file.is_cut_short
            read_jsonl(capture, converted)


class _Times:
    """How many events are at 0, and the range of the others."""

    def __init__(self) -> None:
        self.zeros = 0
        self.first_ns: int | None = None
        self.last_ns: int | None = None

    def noting(self, records: Iterable[Model]) -> Iterator[Model]:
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
    remaining, kinds = iter(records), set[type]()
    while batch := list(islice(remaining, 10_000)):
        kinds.update(map(type, batch))
        yield b"".join(record.line() for record in batch)
    yield b"".join(end().line() for end in (Header, Footer) if end not in kinds)


def span_events(
    start_ns: int,
    end_ns: int | None,
    shared: dict[str, Any],
    details: dict[str, Any],
    **fields: Any,
) -> Iterator[Event]:
    """A span's ends. `shared` attributes go on both, since selectors filter on them."""
    known = {key: value for key, value in (shared | details).items() if value is not None}
    yield Event(phase="begin", ts_ns=start_ns, attrs=known or None, **fields)
    if end_ns is not None:
        attrs = {key: value for key, value in known.items() if key in shared}
        yield Event(phase="end", ts_ns=end_ns, attrs=attrs or None, **fields)
