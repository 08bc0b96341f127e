"""Predicts the files that a command will map, before it has run.

These are guesses. They let probes be in place beforehand, and never stand for what is mapped.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from xprobe.errors import XprobeError
from xprobe.target.linux import MACHINE, open_regular
from xprobe.target.process.image_lookup import file_at
from xprobe.target.process.images import Image, mapped_images
from xprobe.target.process.process import Process

_DEFAULT_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/local/lib", "/usr/lib")
_MOST_CACHE_BYTES = 64 << 20
_MOST_LIBRARIES = 256
# What separates the words of a shell's command line, or of an option and its value.
_SEPARATORS = re.compile(r"""[\s;&|()<>"'`=]+""")


def start_up_images(process: Process) -> list[Image]:
    """What a process has mapped, and the libraries that its loader will add before `main`."""
    return _with_libraries(process, mapped_images(process))


def shell_images(process: Process) -> list[Image]:
    """The loader and the libraries of its /bin/sh, which most of its children will have too."""
    with suppress(XprobeError):
        if (shell := file_at(process, "/bin/sh")) and shell.elf.interpreter:
            loader = file_at(process, shell.elf.interpreter)
            return _with_libraries(process, [shell, *filter(None, [loader])])
    return []


def mentioned_paths(process: Process, name: str) -> list[str]:
    """The words of its command line that are paths, and then the places of `name` on its PATH."""
    words = (word for each in process.command() for word in _SEPARATORS.split(each))
    paths = [word for word in [*process.command(), *words] if name in os.path.basename(word)]
    return [*dict.fromkeys(paths), *(f"{each}/{name}" for each in _folders(process, b"PATH"))]


def _with_libraries(process: Process, images: list[Image]) -> list[Image]:
    found = list(images)
    names = {os.path.basename(each.path) for each in images}
    cached, own_folders = _cached_paths(process), _folders(process, b"LD_LIBRARY_PATH")
    for image in found:
        with suppress(OSError, XprobeError):
            wanted = [name for name in image.elf.needed if name not in names]
            names.update(wanted)
            folders = [*own_folders, *_run_paths(image), *_run_paths(found[0])] if wanted else []
            for name in wanted if len(found) < _MOST_LIBRARIES else ():
                paths = [f"{folder}/{name}" for folder in folders] + cached.get(name, [])
                paths += [f"{folder}/{name}" for folder in _DEFAULT_FOLDERS]
                found += _first_file(process, [name] if "/" in name else paths)
    return found


def _first_file(process: Process, paths: Iterable[str]) -> list[Image]:
    files = filter(None, (file_at(process, path) for path in paths))
    return next(([each] for each in files if each.elf.machine == MACHINE), [])


def _run_paths(image: Image) -> Iterator[str]:
    for folder in image.elf.run_paths:
        yield re.sub(r"\$\{?ORIGIN\}?", lambda _: os.path.dirname(image.path), folder)


def _folders(process: Process, variable: bytes) -> list[str]:
    return [
        each for each in os.fsdecode(process.environment().get(variable, b"")).split(":") if each
    ]


def _cached_paths(process: Process) -> dict[str, list[str]]:
    """The libraries that glibc's cache lists, by name."""
    paths: dict[str, list[str]] = {}
    with suppress(OSError), open(open_regular("/etc/ld.so.cache", process.root), "rb") as cache:
        for path in re.findall(rb"\0(/[^\0]+)(?=\0)", cache.read(_MOST_CACHE_BYTES)):
            paths.setdefault(os.fsdecode(os.path.basename(path)), []).append(os.fsdecode(path))
    return paths
