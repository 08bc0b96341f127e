"""Keeps a large capture from filling the page cache.

Its pages would push the target's files out. Also, on a virtual machine, fresh pages can be six
times slower to write to than reused ones.
"""

import os
import threading
from contextlib import suppress

_FIRST_BYTES = 128 << 20
_STEP_BYTES = 32 << 20


class CacheTrimmer:
    """Drops a file's pages from the cache at intervals, once the file has grown large."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._due_in = _FIRST_BYTES
        self._thread: threading.Thread | None = None

    def wrote(self, size: int) -> None:
        self._due_in -= size
        if self._due_in <= 0 and not (self._thread and self._thread.is_alive()):
            self._due_in = _STEP_BYTES
            # Trimming blocks on a slow disk, and the recording must not, so a thread does it.
            self._thread = threading.Thread(target=_trim, args=(os.dup(self._fd),), daemon=True)
            self._thread.start()


def _trim(fd: int) -> None:
    """Starts writing what is dirty, and drops what is clean. A pipe has neither."""
    with suppress(OSError):
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    os.close(fd)
