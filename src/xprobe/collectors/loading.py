"""Recognises a process just before or after its exec, whose libraries are not yet its own."""

from contextlib import suppress

from xprobe.errors import XprobeError
from xprobe.selectors import Pattern
from xprobe.target.linux import syscall
from xprobe.target.process.image_lookup import select_images
from xprobe.target.process.images import Image, mapped_images
from xprobe.target.process.process import Process

LOADER = Pattern("ld-*")
_KCMP_VM = 1


def _are_program_and_loader(images: list[Image]) -> bool:
    return len(images) <= 2 and bool(select_images(images, LOADER))


def is_starting(process: Process) -> bool:
    """Says whether a process has yet to exec after a vfork, or to load its libraries."""
    with suppress(XprobeError):
        return _has_parents_memory(process) or _are_program_and_loader(mapped_images(process))
    return False


def _has_parents_memory(process: Process) -> bool:
    """Says whether a change to the process's memory would change its parent's, as after vfork."""
    with suppress(OSError):
        return syscall("kcmp", process.pid, process.parent(), _KCMP_VM, 0, 0) == 0
    return False
