"""Reads files as the target sees them, even after the target has ended."""

import os
from contextlib import suppress

from xprobe.errors import XprobeError
from xprobe.target.linux import open_regular
from xprobe.target.process.process import Process


class TargetFiles:
    """Holds a process's root folder open, since a short command ends before its files are read."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self._root: int | None = None
        with suppress(OSError):
            self._root = os.open(process.root, os.O_PATH)
        self._cwd = "/"
        with suppress(XprobeError):
            self._cwd = process.link("cwd")

    def absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._cwd, path))

    def open(self, path: str) -> int | None:
        """Opens a regular file by the path that the target would use. Returns None on failure."""
        root = None if self._root is None else f"/proc/self/fd/{self._root}"
        with suppress(OSError, ValueError):
            return open_regular(self.absolute(path), root)
        return None

    def read(self, path: str, most: int) -> bytes | None:
        """Returns the first `most` bytes of a file, or None if it cannot be read."""
        if (fd := self.open(path)) is None:
            return None
        with suppress(OSError), open(fd, "rb") as file:
            return file.read(most)
        return None

    def close(self) -> None:
        if self._root is not None:
            os.close(self._root)
            self._root = None
