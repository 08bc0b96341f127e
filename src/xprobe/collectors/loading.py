"""A process that has only just called exec, and cannot yet be judged by its libraries."""

from contextlib import suppress

from xprobe.errors import XprobeError
from xprobe.selectors import Pattern
from xprobe.target.images import Image, mapped_images, select_images
from xprobe.target.process import Process

LOADER = Pattern("ld-*")


def are_program_and_loader(images: list[Image]) -> bool:
    return len(images) <= 2 and bool(select_images(images, LOADER))


def is_starting(process: Process) -> bool:
    with suppress(XprobeError):
        return are_program_and_loader(mapped_images(process))
    return False
