"""The CPython that a process runs, if any."""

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
    """`candidates` are the program, and then any libpython."""

    def __init__(self, candidates: list[Image]) -> None:
        self._exports: list[tuple[Image, Symbols]] = []
        for image in candidates:
            with suppress(XprobeError):
                self._exports.append((image, Symbols(image.elf, exported_only=True)))
        # The program may have its own copy of a variable, but has none of the code.
        owners = [image for image, each in self._exports if each.functions([b"Py_GetVersion"])]
        self.is_loaded = bool(owners)
        self.image = (owners or candidates)[0]
        self._names = [os.path.basename(each.path) for each in candidates]

    @cached_property
    def version(self) -> str | None:
        """Before 3.11 it has no third number. Before libpython is loaded, only a name tells."""
        for image, symbols in self._exports:
            if image is self.image and (address := symbols.variable("Py_Version")):
                packed = image.elf.bytes_at(address, 4)
                if len(packed) == 4:
                    return ".".join(map(str, packed[:0:-1]))
        for name in reversed(self._names):
            if found := re.match(r"(?:lib)?python(\d\.\d+)", name):
                return found[1]
        constants = self.image.elf.section(".rodata") if self.is_loaded else None
        tag = constants and re.search(rb"cpython-3(\d\d?)", self.image.elf.contents(constants))
        return f"3.{int(tag[1])}" if tag else None

    @property
    def minor(self) -> int:
        """Of 3.x, or else 0."""
        return int(self.version.split(".")[1]) if self.version and self.version[0] == "3" else 0

    @property
    def is_free_threaded(self) -> bool:
        return any(each.functions([b"_Py_MergeZeroLocalRefcount"]) for _, each in self._exports)

    def refusal(self) -> XprobeError | None:
        if self.is_free_threaded:
            return unsupported(f"the free-threaded build of CPython {self.version}")
        return None if self.minor in SUPPORTED_MINORS else unsupported(f"CPython {self.version}")

    def variable(self, name: str) -> range:
        """Its addresses in the process."""
        for image, symbols in self._exports:
            if (symbol := symbols.data(name)) and (bias := image.load_bias()) is not None:
                return range(bias + symbol.address, bias + symbol.address + symbol.size)
        raise unsupported(f"a CPython that does not export {name}")

    def runtime(self) -> range:
        return self.variable("_PyRuntime")

    def gc_sites(self) -> list[UsdtSite]:
        """Its USDT probes around a collection, if it has both."""
        wanted = {"gc__start", "gc__done"}
        sites = [each for each in usdt_sites(self.image.elf) if each.name in wanted]
        return sites if {each.name for each in sites} == wanted else []


def find_interpreter(process: Process) -> Interpreter | None:
    program, images = process.link("exe").removesuffix(DELETED), mapped_images(process)
    candidates = [each for each in images if each.path == program]
    candidates += [each for each in images if os.path.basename(each.path).startswith("libpython")]
    interpreter = Interpreter(candidates) if candidates else None
    return interpreter if interpreter and interpreter.version else None


def require_interpreter(process: Process) -> Interpreter:
    """One that is loaded, and that xprobe supports."""
    interpreter = find_interpreter(process)
    if interpreter and (refusal := interpreter.refusal()):
        raise refusal
    if interpreter and interpreter.is_loaded:
        return interpreter
    process.require_alive()
    if any(os.path.basename(each.path).startswith("libpypy") for each in mapped_images(process)):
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
