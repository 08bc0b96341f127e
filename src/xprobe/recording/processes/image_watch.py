"""Notices when a process has exec'd or loaded a library."""

import time
from contextlib import suppress

from xprobe.errors import XprobeError
from xprobe.target.process.process import Process

# A library that is swapped for one of the same size shows only in the mappings, and reading those
# takes a lock in the target.
_READ_MAPPINGS_S = 1.0


class ImageWatch:
    """Make it before resolving selectors, so that nothing loaded meanwhile goes unseen."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._fingerprint, self._files = self._read_fingerprint(), self._read_files()
        self._read_at = time.monotonic()

    def has_news(self, *, thorough: bool) -> bool:
        """Whether its code has changed since this last said so."""
        now, fingerprint, files = time.monotonic(), self._read_fingerprint(), self._files
        if thorough or fingerprint != self._fingerprint or now - self._read_at > _READ_MAPPINGS_S:
            files, self._read_at = self._read_files(), now
        has_changed = (fingerprint, files) != (self._fingerprint, self._files)
        self._fingerprint, self._files = fingerprint, files
        return has_changed

    def is_running(self) -> bool:
        return bool(self._read_fingerprint())

    def _read_fingerprint(self) -> tuple[str, ...]:
        with suppress(XprobeError):
            return self._process.code_fingerprint()
        return ()

    def _read_files(self) -> set[tuple[str, int]]:
        with suppress(XprobeError):
            return {
                (each.device, each.inode) for each in self._process.mappings() if each.executable
            }
        return set()
