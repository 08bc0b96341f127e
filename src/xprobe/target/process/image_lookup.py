"""Finds the images that the BINARY field of a selector refers to."""

import os
from contextlib import suppress

from xprobe.errors import Code, XprobeError
from xprobe.selectors import Pattern
from xprobe.target.binary.file_names import names_of
from xprobe.target.process.images import Image
from xprobe.target.process.process import Process
from xprobe.text import close_names, did_you_mean


def is_path(binary: Pattern) -> bool:
    return "/" in binary.text and not binary.is_glob


def is_named(image: Image, binary: Pattern) -> bool:
    return any(map(binary.matches, names_of(image.label)))


def select_images(images: list[Image], binary: Pattern) -> list[Image]:
    """Returns the mapped images that BINARY names. An exact file name wins over a short one."""
    if not images:
        return []
    if is_path(binary):
        files = _files_named(images[0].process, binary.text)
        paths = {binary.text} | {file.label for file in files}
        # A hard link or a bind mount is the same file under another path.
        same = {file.identity for file in files}
        inodes = {inode for _, inode in same}
        return [
            image
            for image in images
            if image.label in paths
            or (image.mappings[0].inode in inodes and image.identity in same)
        ]
    exact = [image for image in images if os.path.basename(image.label) == binary.text]
    return exact or [image for image in images if is_named(image, binary)]


def unloaded_image(process: Process, binary: Pattern) -> Image | None:
    """Returns the file that BINARY names, for a library that the process has not loaded yet.

    A name without a slash is looked for beside the program, and then in the working directory.
    """
    if binary.is_glob:
        return None
    paths = [binary.text]
    if "/" not in binary.text:
        folders = os.path.dirname(process.link("exe")), process.link("cwd")
        paths = [os.path.join(folder, binary.text) for folder in folders]
    return next((file for path in paths for file in _files_named(process, path)), None)


def _files_named(process: Process, path: str) -> list[Image]:
    """Returns the ELF files at `path` in the target's root.

    A relative path is tried from xprobe's working directory, and then from the target's.
    """
    paths = dict.fromkeys([os.path.abspath(path), os.path.join(process.link("cwd"), path)])
    return [file for candidate in paths if (file := file_at(process, candidate))]


def file_at(process: Process, path: str) -> Image | None:
    """Returns the ELF file that the process would open by this path, if there is one."""
    with suppress(OSError, ValueError, XprobeError):
        file = Image(process, os.path.join(process.link("cwd"), path), [])
        file.path = process.path_inside(os.readlink(f"/proc/self/fd/{file.elf.fd}"))
        return file
    return None


def not_mapped(
    process: Process, images: list[Image], binary: Pattern, has_waited: bool
) -> XprobeError:
    """Returns the error for a BINARY that matches none of the process's images."""
    later = "If it will load the library later, give the library's path, or add --wait-for-binary."
    never = "It did not load one while it was recorded either. `xprobe list` shows what it has."
    file_names = [os.path.basename(image.label) for image in images]
    return XprobeError(
        Code.BINARY_NOT_MAPPED,
        f"Process {process.pid} has not loaded a binary named {binary.text!r}.",
        [
            *did_you_mean(close_names(os.path.basename(binary.text), file_names)),
            never if has_waited else later,
        ],
        {"binary": binary.text, "mapped": [image.label for image in images]},
    )
