"""Reads files of any format into one `Capture`. The format is told by content, not by name."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from xprobe.capture.database import Database, open_database
from xprobe.capture.importers.registry import import_file
from xprobe.capture.reading.folders import files_of
from xprobe.capture.reading.jsonl import OnBadLine, is_jsonl, read_jsonl
from xprobe.capture.reading.plain_text import open_plain
from xprobe.capture.store import Capture
from xprobe.errors import XprobeError

# Shows the progress of a database's queries for the length of a `with` block.
Watcher = Callable[[Database], AbstractContextManager[object]]


@contextmanager
def read_captures(
    paths: Sequence[str], on_bad_line: OnBadLine | None = None, watch: Watcher = nullcontext
) -> Iterator[Capture]:
    """With `on_bad_line`, a bad line is handed to it, counted, and left out."""
    with open_database() as (database, folder), watch(database):
        capture = Capture(database, folder)

        def skip(error: XprobeError) -> None:
            assert on_bad_line
            capture.skipped_lines += 1
            on_bad_line(error)

        paths = files_of(paths, capture.warnings)
        for path in paths:
            with open_plain(path) as file:
                if is_jsonl(file) or not import_file(capture, file, skip if on_bad_line else None):
                    read_jsonl(capture, file, skip if on_bad_line else None)
        files = [os.path.realpath(path) for path in paths]
        capture.has_repeats = len(set(files)) < len(files)
        capture.finish()
        yield capture
