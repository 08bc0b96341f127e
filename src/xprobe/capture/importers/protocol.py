"""What an importer is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from xprobe.capture.jsonl import OnBadLine, read_jsonl
from xprobe.capture.plain_text import PlainFile, spooled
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
        with spooled(_lines(self.records(file.path)), file.label) as converted:
            converted.is_cut_short = file.is_cut_short
            read_jsonl(capture, converted)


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
