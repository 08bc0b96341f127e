"""Predicts the files that a command will map, before it has run.

These are guesses. They let probes be in place beforehand, and never stand for what is mapped.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from xprobe.errors import XprobeError
from xprobe.target.linux import MACHINE, open_regular
from xprobe.target.process.image_lookup import file_at
from xprobe.target.process.images import Image, mapped_images
from xprobe.target.process.process import Process

_DEFAULT_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/local/lib", "/usr/lib")
_MOST_CACHE_BYTES = 64 << 20
_MOST_LIBRARIES = 256
_MOST_WORDS = 64
# These separate the words of a shell's command line, or of an option and its value.
_SEPARATORS = re.compile(r"""[\s;&|()<>"'`=]+""")


def start_up_images(process: Process) -> list[Image]:
    """Returns what a process has mapped, and the libraries that it will load before `main`."""
    return _with_libraries(process, mapped_images(process))


def mentioned_images(process: Process) -> list[Image]:
    """Returns the programs that a command line mentions, as a launcher's does, with libraries."""
    command, folders = process.command(), _folders(process, b"PATH")
    words = dict.fromkeys(word for argument in command for word in _SEPARATORS.split(argument))
    images = []
    for word in filter(None, list(words)[:_MOST_WORDS]):
        paths = [word] if "/" in word else [f"{folder}/{word}" for folder in folders]
        if program := _first_file(process, paths):
            images += _with_libraries(process, [program])
    return images


def shell_images(process: Process) -> list[Image]:
    """Returns the process's /bin/sh with its loader and libraries, which most children share."""
    with suppress(XprobeError):
        if (shell := file_at(process, "/bin/sh")) and shell.elf.interpreter:
            loader = file_at(process, shell.elf.interpreter)
            return _with_libraries(process, [shell, *filter(None, [loader])])
    return []


def mentioned_paths(process: Process, name: str) -> list[str]:
    """Returns the paths at which the process may run a program called `name`.

    The words of its command line that mention `name` come first, and then the folders on its PATH.
    """
    words = (word for argument in process.command() for word in _SEPARATORS.split(argument))
    paths = [word for word in [*process.command(), *words] if name in os.path.basename(word)]
    return [*dict.fromkeys(paths), *(f"{folder}/{name}" for folder in _folders(process, b"PATH"))]


def _with_libraries(process: Process, images: list[Image]) -> list[Image]:
    """Returns the images and all the libraries that they need, searching much as ld.so does."""
    found = list(images)
    names = {os.path.basename(image.path) for image in images}
    cached, own_folders = _cached_paths(process), _folders(process, b"LD_LIBRARY_PATH")
    # The list grows during the loop, so that each library's own needs are met too.
    for image in found:
        with suppress(OSError, XprobeError):
            wanted = [name for name in image.elf.needed if name not in names]
            names.update(wanted)
            if not wanted or len(found) >= _MOST_LIBRARIES:
                continue
            program = found[0]
            folders = own_folders + image.elf.run_paths(image.path)
            folders += program.elf.run_paths(program.path)
            for name in wanted:
                paths = [f"{folder}/{name}" for folder in folders] + cached.get(name, [])
                paths += [f"{folder}/{name}" for folder in _DEFAULT_FOLDERS]
                if library := _first_file(process, [name] if "/" in name else paths):
                    found.append(library)
    return found


def _first_file(process: Process, paths: Iterable[str]) -> Image | None:
    """Returns the first of the paths that is an ELF file for this machine."""
    for path in paths:
        if (file := file_at(process, path)) and file.elf.machine == MACHINE:
            return file
    return None


def _folders(process: Process, variable: bytes) -> list[str]:
    path = os.fsdecode(process.environment().get(variable, b""))
    return [folder for folder in path.split(":") if folder]


def _cached_paths(process: Process) -> dict[str, list[str]]:
    """Returns the paths that /etc/ld.so.cache lists for each library name."""
    paths: dict[str, list[str]] = {}
    with suppress(OSError), open(open_regular("/etc/ld.so.cache", process.root), "rb") as cache:
        for path in re.findall(rb"\0(/[^\0]+)(?=\0)", cache.read(_MOST_CACHE_BYTES)):
            paths.setdefault(os.fsdecode(os.path.basename(path)), []).append(os.fsdecode(path))
    return paths
