"""Finds, in the target's C library, the functions that the stub calls and the code that locks."""

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from xprobe.agent.files import archive_path
from xprobe.agent.injection.errors import injection_failed
from xprobe.errors import XprobeError
from xprobe.target.binary.elf import Elf
from xprobe.target.binary.symbols import Symbol, Symbols
from xprobe.target.linux import MACHINE
from xprobe.target.process.images import Image, mapped_images
from xprobe.target.process.process import Process

_LOADER = re.compile(r"ld-linux.*\.so\.\d+|ld-2\.\d+\.so")
_LIBC = re.compile(r"libc\.so\.6|libc-2\.\d+\.so")
_GLIBC_PART = re.compile(r"lib(pthread|dl)(\.so\.\d|-2\.\d+\.so)")
_MEMORY_FUNCTIONS = ("memchr", "memcmp", "memcpy", "memmove", "memset", "strlen")
# These are offsets in the loader's struct r_debug.
_R_MAP, _R_STATE = 8, 24


def require_glibc(process: Process) -> None:
    """Raises `INJECTION_FAILED` for a program that can never load the agent."""
    program = Elf(process.open_program(), process.link("exe"))
    interpreter = os.path.basename(program.interpreter or "")
    link_it = (
        "Link the agent into the program, with -Wl,--whole-archive "
        f"{archive_path()} -Wl,--no-whole-archive."
    )
    if program.machine != MACHINE:
        raise injection_failed(process.pid, f"it is built for {program.machine}")
    if "musl" in interpreter or "ld-musl" in program.label:
        hint = "Use a build of the program for glibc. uprobe: and syscall: selectors need no agent."
        raise injection_failed(process.pid, "it uses musl, and the agent needs glibc", hint)
    if not interpreter and not _LOADER.fullmatch(os.path.basename(program.label)):
        raise injection_failed(
            process.pid, "it is statically linked, and so has no dynamic loader", link_it
        )


class Runtime:
    """Describes the target's glibc, its loader, and any allocator that replaces glibc's.

    The constructor waits until the process has loaded the libraries that it starts with.
    """

    def __init__(self, process: Process, deadline: float) -> None:
        self._process = process
        self._exports: dict[Image, Symbols] = {}
        while not self._has_started():
            if time.monotonic() > deadline:
                raise injection_failed(
                    process.pid, "glibc is not loaded there, or is stuck loading a library"
                )
            time.sleep(0.002)
        images = mapped_images(process)
        self.libc, self.loader = self._only(images, _LIBC), self._only(images, _LOADER)
        self.program = next(
            (image for image in images if image.path == process.link("exe")), self.loader
        )
        glibc = [self.libc, *_named(images, _GLIBC_PART)]
        others = [image for image in images if image not in (*glibc, self.loader, self.program)]
        self._allocators = [
            image for image in (self.program, *others) if self._find(image, "malloc")
        ]
        # A sanitizer must see every thread being created, so its versions come before glibc's.
        self._search_order = [*self._allocators, *glibc]
        self.glibc_code = _code_of(glibc)
        # A thread that runs this code may hold a lock.
        self.locking_code = _code_of([*glibc, self.loader, *self._allocators])
        # A thread may hold a lock during any system call that this code makes.
        self.private_code = _code_of(
            image for image in (self.loader, *self._allocators) if image is not self.program
        )

    @property
    def has_own_allocator(self) -> bool:
        return bool(self._allocators)

    def address_of(self, function: str) -> int:
        """Returns the address in the target of a function that the stub calls."""
        for image in self._search_order:
            if (symbol := self._find(image, function)) and (bias := image.load_bias()) is not None:
                return bias + symbol.address
        reason = f"it has no {function} (before glibc 2.34, that needs libpthread and libdl)"
        raise injection_failed(self._process.pid, reason)

    @cached_property
    def memory_functions(self) -> list[range]:
        """Returns the code of memcpy and its like, where a thread is as safe as in the caller.

        These functions keep no state, and only those with no stack frame are included.
        """
        from xprobe.target.binary.frames import Frames
        from xprobe.target.code.arch.base import Flow
        from xprobe.target.code.disassembly import Disassembly
        from xprobe.target.code.ifunc import implementations

        code = Disassembly(self.libc.elf, self._symbols(self.libc))
        bias = self.libc.load_bias() or 0
        symbols = filter(None, (self._find(self.libc, name) for name in _MEMORY_FUNCTIONS))
        entries = {
            address
            for symbol in symbols
            if symbol.is_ifunc
            for address in implementations(self.libc, code, symbol)
        }
        # On some CPUs, memcpy is a few instructions that jump into a sibling.
        jumps = {
            instruction.target
            for entry in entries
            if (part := code.part_at(entry))
            for instruction in part.from_entry(entry)
            if instruction.flow in (Flow.JUMP, Flow.BRANCH) and instruction.target is not None
        }
        covering = filter(None, map(Frames(self.libc.elf).covering, entries | jumps))
        return list(
            {
                range(bias + frame.bounds.start, bias + frame.bounds.stop)
                for frame in covering
                if frame.rules == {code.arch.entry_rule} and not code.elf.is_plt(frame.bounds.start)
            }
        )

    def _has_started(self) -> bool:
        """Says whether the program's first libraries, which may include an allocator, are in."""
        self._process.require_alive()
        images = mapped_images(self._process)
        if not _named(images, _LIBC):
            return False
        return any(self._is_idle(loader) for loader in _named(images, _LOADER))

    def _is_idle(self, loader: Image) -> bool:
        """Says whether the loader has a list of libraries, and is not changing it."""
        address, bias = Symbols(loader.elf).variable("_r_debug"), loader.load_bias()
        if not address or bias is None:
            return False
        r_debug = self._process.read_memory(bias + address, 32) or b""
        return any(r_debug[_R_MAP : _R_MAP + 8]) and not any(r_debug[_R_STATE : _R_STATE + 4])

    def _only(self, images: list[Image], pattern: re.Pattern[str]) -> Image:
        """Returns the one image whose name matches. Raises unless it is loaded exactly once."""
        found = _named(images, pattern)
        offsets = [
            mapping.offset for image in found for mapping in image.mappings if mapping.executable
        ]
        if len(found) != 1 or len(set(offsets)) < len(offsets):
            raise injection_failed(self._process.pid, "it has loaded glibc more than once")
        return found[0]

    def _symbols(self, image: Image) -> Symbols:
        if image not in self._exports:
            self._exports[image] = Symbols(image.elf, exported_only=True)
        return self._exports[image]

    def _find(self, image: Image, name: str) -> Symbol | None:
        """Returns the function that the image exports by this name, in its default version."""
        with suppress(XprobeError):  # The image is no ELF file, or has just been unloaded.
            named = [
                symbol
                for symbol in self._symbols(image).functions([name.encode()])
                if symbol.name.symbol == name
            ]
            return max(named, key=lambda symbol: symbol.name.version.startswith("@@"), default=None)
        return None


def _named(images: list[Image], pattern: re.Pattern[str]) -> list[Image]:
    return [image for image in images if pattern.fullmatch(os.path.basename(image.path))]


def _code_of(images: Iterable[Image]) -> list[range]:
    return [
        range(mapping.start, mapping.end)
        for image in images
        for mapping in image.mappings
        if mapping.executable
    ]
