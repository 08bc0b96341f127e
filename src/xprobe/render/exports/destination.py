"""Writes an export so that its path holds either the old file or the whole new one."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from xprobe import quick_exit
from xprobe.capture.writing.claims import InUse, locked, replaced
from xprobe.capture.writing.outputs import follow_link, is_stream, writing
from xprobe.capture.writing.writer import CaptureWriter
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice


def require_not_recorded(path: str) -> None:
    """Raises if another xprobe is recording to a path, so that no export is made in vain."""
    if not is_stream(path):
        with _holding_lock(path):
            pass


def write_atomically(path: str, chunks: Iterable[bytes]) -> list[Notice]:
    """Writes chunks to a path or stream. Returns a notice if a file was replaced."""
    if is_stream(path):
        _write(CaptureWriter.to_stream(path), chunks)
        return []
    final = os.path.abspath(follow_link(path))
    with ExitStack() as stack:
        with writing(path), quick_exit.delayed():
            fd, partial = tempfile.mkstemp(prefix=".xprobe-", dir=os.path.dirname(final))
            stack.enter_context(quick_exit.removing(partial))
            stack.callback(Path(partial).unlink, missing_ok=True)
            stack.callback(os.close, fd)
        _write(CaptureWriter(os.dup(fd), path), chunks)
        with writing(path):
            os.fsync(fd)
        with _holding_lock(path):
            existed = os.path.lexists(final)
            os.replace(partial, final)
    return [replaced(path)] if existed else []


@contextmanager
def _holding_lock(path: str) -> Iterator[None]:
    """Holds the lock on an output file, or raises if another xprobe is recording to it."""
    try:
        with writing(path), locked(follow_link(path)):
            yield
    except InUse:
        raise XprobeError(
            Code.WRITE_FAILED,
            f"Cannot write {path}: another xprobe is recording to it.",
            ["Give -o another name."],
        ) from None


def _write(writer: CaptureWriter, chunks: Iterable[bytes]) -> None:
    with closing(writer):
        for chunk in chunks:
            writer.write(chunk)
