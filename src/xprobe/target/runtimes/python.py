"""Finds the CPython that a process runs, and says whether xprobe supports it."""

import os
import re
from contextlib import suppress
from functools import cached_property

from xprobe.errors import Code, XprobeError
from xprobe.target.binary.symbols import Symbols
from xprobe.target.binary.usdt import UsdtSite, usdt_sites
from xprobe.target.process.images import Image, mapped_images
from xprobe.target.process.process import DELETED, Process

SUPPORTED_MINORS = range(9, 16)


class Interpreter:
    """Reads the version and the exported symbols of a CPython.

    `candidates` are the images that may hold it: the program, and then any libpython.
    """

    def __init__(self, candidates: list[Image]) -> None:
        self._exports: list[tuple[Image, Symbols]] = []
        for image in candidates:
            with suppress(XprobeError):
                self._exports.append((image, Symbols(image.elf, exported_only=True)))
        # The program may have its own copy of a variable, but has none of the code.
        owners = [
            image for image, symbols in self._exports if symbols.functions([b"Py_GetVersion"])
        ]
        self.is_loaded = bool(owners)
        self.image = (owners or candidates)[0]
        self._names = [os.path.basename(image.path) for image in candidates]

    @cached_property
    def version(self) -> str | None:
        """Returns the version, such as "3.12.1", or None if this is not a CPython.

        Before 3.11 there is no third number. Until libpython is loaded, only a file name shows it.
        """
        for image, symbols in self._exports:
            if image is self.image and (address := symbols.variable("Py_Version")):
                packed = image.elf.bytes_at(address, 4)
                if len(packed) == 4:
                    _, micro, minor, major = packed
                    return f"{major}.{minor}.{micro}"
        for name in reversed(self._names):
            if found := re.match(r"(?:lib)?python(\d\.\d+)", name):
                return found[1]
        constants = self.image.elf.section(".rodata") if self.is_loaded else None
        tag = constants and re.search(rb"cpython-3(\d\d?)", self.image.elf.contents(constants))
        return f"3.{int(tag[1])}" if tag else None

    @property
    def minor(self) -> int:
        """Returns the x of Python 3.x, or 0 for any other version."""
        return int(self.version.split(".")[1]) if self.version and self.version[0] == "3" else 0

    @property
    def is_free_threaded(self) -> bool:
        return any(
            symbols.functions([b"_Py_MergeZeroLocalRefcount"]) for _, symbols in self._exports
        )

    def refusal(self) -> XprobeError | None:
        """Returns the error for an interpreter that xprobe does not support, or else None."""
        if self.is_free_threaded:
            return unsupported(f"the free-threaded build of CPython {self.version}")
        return None if self.minor in SUPPORTED_MINORS else unsupported(f"CPython {self.version}")

    def variable(self, name: str) -> range:
        """Returns the addresses that an exported variable occupies in the process."""
        for image, symbols in self._exports:
            if (symbol := symbols.data(name)) and (bias := image.load_bias()) is not None:
                return range(bias + symbol.address, bias + symbol.address + symbol.size)
        raise unsupported(f"a CPython that does not export {name}")

    def runtime(self) -> range:
        return self.variable("_PyRuntime")

    def gc_sites(self) -> list[UsdtSite]:
        """Returns the USDT sites at the start and end of a garbage collection, if both exist."""
        wanted = {"gc__start", "gc__done"}
        sites = [site for site in usdt_sites(self.image.elf) if site.name in wanted]
        return sites if {site.name for site in sites} == wanted else []


def find_interpreter(process: Process) -> Interpreter | None:
    """Returns the CPython that the process runs or is about to load, if there is one."""
    program, images = process.link("exe").removesuffix(DELETED), mapped_images(process)
    candidates = [image for image in images if image.path == program]
    candidates += [
        image for image in images if os.path.basename(image.path).startswith("libpython")
    ]
    interpreter = Interpreter(candidates) if candidates else None
    return interpreter if interpreter and interpreter.version else None


def require_interpreter(process: Process) -> Interpreter:
    """Returns the process's CPython. Raises unless it is loaded and supported."""
    interpreter = find_interpreter(process)
    if interpreter and (refusal := interpreter.refusal()):
        raise refusal
    if interpreter and interpreter.is_loaded:
        return interpreter
    process.require_alive()
    if any(os.path.basename(image.path).startswith("libpypy") for image in mapped_images(process)):
        raise unsupported("PyPy")
    raise XprobeError(
        Code.UNSUPPORTED_INTERPRETER,
        f"Process {process.pid} runs no CPython that exports its C API.",
        [f"`xprobe discover --pid {process.pid}` shows which processes under it run Python."],
    )


def unsupported(what: str) -> XprobeError:
    first, last = SUPPORTED_MINORS[0], SUPPORTED_MINORS[-1]
    return XprobeError(
        Code.UNSUPPORTED_INTERPRETER,
        f"The target runs {what}, and xprobe traces CPython 3.{first} to 3.{last} with a GIL.",
        ["cpu:sample, uprobe: and syscall: selectors work on any interpreter."],
    )


def python_version(process: Process) -> str | None:
    interpreter = find_interpreter(process)
    return interpreter.version if interpreter else None
