"""Opens the program and libraries that a process has mapped, even deleted or replaced ones."""

import os
from contextlib import suppress
from functools import cached_property

from xprobe.errors import Code, XprobeError
from xprobe.target.binary.elf import Elf
from xprobe.target.linux import Capability, open_regular
from xprobe.target.privileges import permission_denied
from xprobe.target.process.process import DELETED, Mapping, Process
from xprobe.text import valid_unicode


class Image:
    """Stands for one executable file of a process.

    `path` is as the target sees it. An image with no mappings is a file that it has yet to load.
    """

    def __init__(self, process: Process, path: str, mappings: list[Mapping]) -> None:
        self.process = process
        self.deleted = path.endswith(DELETED)
        self.path = path.removesuffix(DELETED)
        self.mappings = mappings

    @property
    def label(self) -> str:
        """Returns the path as valid Unicode, for messages and captures."""
        return valid_unicode(self.path)

    @cached_property
    def elf(self) -> Elf:
        return Elf(self._open(), self.label)

    @cached_property
    def identity(self) -> tuple[int, int]:
        """Returns the file's device and inode, without parsing the file."""
        fd = os.dup(self.elf.fd) if "elf" in vars(self) else self._open()
        try:
            status = os.fstat(fd)
        finally:
            os.close(fd)
        return status.st_dev, status.st_ino

    def has_moved(self, offset: int) -> bool:
        """Says whether the image is loaded, but its code at `offset` is not mapped from it."""
        return bool(self.mappings) and not any(
            0 <= offset - mapping.offset < mapping.end - mapping.start
            for mapping in self.mappings
            if mapping.executable
        )

    def load_bias(self) -> int | None:
        """Returns what the loader added to the file's addresses, or None if it is not loaded."""
        for mapping in self.mappings:
            if not mapping.executable:
                continue
            for segment in self.elf.segments:
                at = segment.offset - mapping.offset
                if segment.executable and 0 <= at < mapping.end - mapping.start:
                    return mapping.start + at - segment.address
        return None

    def _open(self) -> int:
        return self._open_mapped() if self.mappings else open_regular(self.path, self.process.root)

    def _open_mapped(self) -> int:
        """Opens the very file that is mapped, whatever its path leads to by this time."""
        pid, first = self.process.pid, self.mappings[0]
        with suppress(OSError):
            return open_regular(f"/proc/{pid}/map_files/{first.start:x}-{first.end:x}")
        # Without the capability for map_files, a path will do while it names the same file.
        refused = False
        for path, root in ((self.path, self.process.root), (f"/proc/{pid}/exe", None)):
            try:
                fd = open_regular(path, root)
            except OSError as error:
                refused |= isinstance(error, PermissionError)
                continue
            if os.fstat(fd).st_ino == first.inode:
                return fd
            os.close(fd)
        self.process.require_alive()
        if refused:
            raise permission_denied(f"read {self.label}", [Capability.DAC_READ_SEARCH])
        if first not in self.process.mappings():
            raise XprobeError(Code.BINARY_NOT_MAPPED, f"{self.label} has just been unloaded.")
        raise permission_denied(
            f"read {self.label}, which was deleted or replaced", [Capability.CHECKPOINT_RESTORE]
        )


def mapped_images(process: Process) -> list[Image]:
    """Returns an image for each file from which the process has mapped code."""
    files: dict[tuple[str, int], list[Mapping]] = {}
    for mapping in process.mappings():
        files.setdefault((mapping.device, mapping.inode), []).append(mapping)
    return [
        Image(process, process.path_inside(mappings[0].path), mappings)
        for mappings in files.values()
        if any(mapping.executable for mapping in mappings)
    ]
