"""Reads files of any format into one `Capture`. A format is recognised by content alone."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from xprobe.capture.database import Database, open_database
from xprobe.capture.importers.registry import import_file
from xprobe.capture.reading.folders import files_of
from xprobe.capture.reading.jsonl import OnBadLine, is_jsonl, read_jsonl
from xprobe.capture.reading.plain_text import PlainFile, open_plain, refuse_unmarked_wide_text
from xprobe.capture.store import Capture
from xprobe.errors import XprobeError

# A watcher shows the progress of a database's queries for the length of a `with` block.
Watcher = Callable[[Database], AbstractContextManager[object]]


@contextmanager
def read_captures(
    paths: Sequence[str], on_bad_line: OnBadLine | None = None, watch: Watcher = nullcontext
) -> Iterator[Capture]:
    """Reads files and folders into a `Capture`, which lasts as long as the `with` block.

    A bad line is an error. With `on_bad_line`, it is instead passed there, counted and left out.
    """
    with open_database() as (database, folder), watch(database):
        capture = Capture(database, folder)

        def skip(error: XprobeError) -> None:
            assert on_bad_line
            capture.skipped_lines += 1
            on_bad_line(error)

        paths = files_of(paths, capture.warnings)
        for path in paths:
            with open_plain(path) as file:
                _read_file(capture, file, skip if on_bad_line else None)
        files = [os.path.realpath(path) for path in paths]
        capture.has_repeats = len(set(files)) < len(files)
        capture.finish()
        yield capture


def _read_file(capture: Capture, file: PlainFile, on_bad_line: OnBadLine | None) -> None:
    if not is_jsonl(file):
        if import_file(capture, file, on_bad_line):
            return
        refuse_unmarked_wide_text(file)
    # A file of no known format comes here too, so that the error names its first bad line.
    read_jsonl(capture, file, on_bad_line)
