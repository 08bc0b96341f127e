"""Refuses to probe a program that will replace its code with a copy, as for huge pages.

A uprobe is a breakpoint that the kernel knows by its file. In a copy it is a stray breakpoint,
which kills the program with SIGTRAP. A process that has already made its copy is safe to probe.
"""

import os
import re
from typing import NamedTuple

from xprobe.collectors.protocol import Request
from xprobe.errors import Code, XprobeError
from xprobe.target.binary.elf import Elf
from xprobe.target.code.binary import Binary
from xprobe.target.code.libc_calls import Call, LibcCalls, Pointer

_PROT_WRITE, _PROT_EXEC = 2, 4
_MREMAP_FIXED, _MAP_FIXED, _MAP_ANONYMOUS = 2, 0x10, 0x20
_MAPS = ("mmap", "mmap64")


class _Switch(NamedTuple):
    """Describes an option that makes a program remap its code, which it otherwise does not."""

    # A string that only the programs that have this option contain.
    marker: str
    turned_on: re.Pattern[str]


# These are the options of Node.js and PHP.
_SWITCHES = (
    _Switch("--use-largepages", re.compile(r"--use[-_]largepages[= ](on|silent)\b")),
    _Switch("zend_extension", re.compile(r"huge_code_pages=(1|on|true|yes)\b", re.I)),
)
# Libraries that remap a program's code as soon as they are loaded.
_REMAPPERS = re.compile(r"\b(liblppreload|libelfremapper)\.so")


def refuse_if_code_will_move(binary: Binary, request: Request) -> None:
    """Raises if a process that has yet to start would copy this binary's probes."""
    if not request.has_unknown_future:
        return
    if reason := _configured_to_remap(binary, request) or _remaps_by_itself(binary):
        raise XprobeError(
            Code.UNSUPPORTED_PROBE_SITE,
            f"{binary.image.label} would have its code replaced by a copy as it starts ({reason}). "
            "A probe that is copied kills the program with SIGTRAP.",
            [
                "Start it by itself, then attach with --pid and without --children. Code that was "
                "not copied can be probed then, and so can syscall: and cpu:sample at any time."
            ],
        )


def _configured_to_remap(binary: Binary, request: Request) -> str | None:
    """Returns what in the command line or the environment asks for remapping, if anything."""
    processes = (request.process, binary.image.process)
    variables = [*request.environment.items()]
    variables += [pair for process in processes for pair in process.environment().items()]
    # A shell or `env` may be given the options and variables of the program that it will start.
    words = [word for process in processes for word in process.command()]
    words += [os.fsdecode(b"%s=%s" % pair) for pair in variables]
    settings = " ".join(words)
    for switch in _SWITCHES:
        if (found := switch.turned_on.search(settings)) and _mentions(binary.elf, switch.marker):
            return f"it is given {found[0]}"
    libraries = binary.elf.contents(binary.elf.section(".dynstr")).decode("latin-1")
    preloaded = " ".join(re.findall(r"LD_PRELOAD=.*", "\n".join(words)))
    if found := _REMAPPERS.search(f"{preloaded} {libraries}"):
        return f"{found[0]} is loaded with it"
    has_hugetlbfs = "libhugetlbfs" in f"{preloaded} {libraries}"
    if has_hugetlbfs and _is_program(binary.elf) and re.search(r"HUGETLB_ELFMAP=W?R", settings):
        return "libhugetlbfs is given HUGETLB_ELFMAP"
    return None


def _remaps_by_itself(binary: Binary) -> str | None:
    """Returns how the binary's own code remaps it. None if it does not, or only by an option."""
    calls = LibcCalls(binary.code, ("mremap", "mprotect", *_MAPS))
    # Nearly everything calls mmap, and searching a large library for those calls takes a second.
    wanted = ("mremap", *_MAPS) if _is_program(binary.elf) else ("mremap",)
    reason = next(filter(None, map(_how_it_remaps, calls.by_caller(*wanted))), None)
    if reason and any(_mentions(binary.elf, switch.marker) for switch in _SWITCHES):
        return None
    return reason


def _how_it_remaps(calls: list[Call]) -> str | None:
    """Returns how one function's calls to libc replace code, or None if they do not.

    The address is often known only at run time, so the flags have to show the intent.
    """
    maps = [call for call in calls if call.name in _MAPS]
    protections = maps + [call for call in calls if call.name == "mprotect"]
    makes_code = any(call.has_flags(2, _PROT_EXEC) for call in protections)
    for move in calls:
        is_fixed = move.name == "mremap" and move.has_flags(3, _MREMAP_FIXED)
        if is_fixed and (makes_code or move.arguments[4] is Pointer.OWN_CODE):
            return "it moves memory over code with mremap"
    # A JIT compiler also maps code at a fixed address, but needs no room to keep what was there.
    keeps_a_copy = any(call.has_flags(2, _PROT_WRITE) and call.arguments[0] == 0 for call in maps)
    for mapping in maps:
        is_fixed = mapping.has_flags(3, _MAP_FIXED | _MAP_ANONYMOUS)
        if is_fixed and ((makes_code and keeps_a_copy) or mapping.arguments[0] is Pointer.OWN_CODE):
            return "it maps memory over code with mmap"
    return None


def _is_program(elf: Elf) -> bool:
    """Says whether the file is an executable, dynamic or static, and not a shared library."""
    return bool(elf.interpreter) or not elf.section(".gnu.version_r")


def _mentions(elf: Elf, text: str) -> bool:
    """Says whether the file's constant data contains `text`."""
    return text.encode() in elf.contents(elf.section(".rodata"))
