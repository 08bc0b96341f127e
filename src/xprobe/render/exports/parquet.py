"""Exports Parquet: the Event model's columns and `source`, with other records as metadata."""

from collections.abc import Iterator
from functools import partial

from xprobe.analysis.excerpt.excerpt import Excerpt
from xprobe.analysis.measure.question import Question
from xprobe.capture.database import EVENT_COLUMNS
from xprobe.capture.embedded import embed
from xprobe.capture.importers.parquet import METADATA_KEY
from xprobe.capture.reading.plain_text import CHUNK
from xprobe.capture.store import Capture
from xprobe.render.exports import EVERYTHING


def chunks(capture: Capture, question: Question = EVERYTHING) -> Iterator[bytes]:
    Excerpt(capture, question).narrow()
    # COPY takes no parameters here, and hexadecimal cannot be mistaken for SQL.
    metadata = f"{{{METADATA_KEY}: decode(from_hex('{embed(capture).hex()}'))}}"
    path = capture.folder / "export.parquet"
    capture.database.execute(
        f"COPY (SELECT {', '.join(EVENT_COLUMNS)}, source FROM event_rows) "
        f"TO '{path}' (compression 'zstd', kv_metadata {metadata})"
    )
    with path.open("rb") as file:
        yield from iter(partial(file.read, CHUNK), b"")
