"""What code the target has at each address, as perf's records of its mappings tell."""

import os
from contextlib import suppress

from xprobe.collectors.bounded import Recent
from xprobe.collectors.perf.jit_names import JitNames
from xprobe.collectors.perf.native_names import NativeNames, Place
from xprobe.collectors.sampling.target_files import TargetFiles
from xprobe.errors import XprobeError
from xprobe.events import Frame
from xprobe.target.binary.debug_files import find_debug_file
from xprobe.target.binary.elf import Elf
from xprobe.target.linux import memfd_create
from xprobe.target.process.images import Image
from xprobe.target.process.process import Mapping, Process
from xprobe.text import valid_unicode

_VDSO = "[vdso]"
_MOST_PLACES = 1 << 15

Binaries = dict[tuple[str, int], NativeNames | None]


class AddressSpace:
    def __init__(self, files: TargetFiles, binaries: Binaries) -> None:
        """Processes share `binaries`, which are slow to read."""
        self._files = files
        self.jit = JitNames(files)
        # The latest hides any before it at the same address.
        self._mappings: dict[tuple[int, int], Mapping] = {}
        self._binaries = binaries
        self._places: Recent[int, Place] = Recent(_MOST_PLACES)

    def forked(self, files: TargetFiles | None) -> "AddressSpace":
        """A child's. There are no `files` of one that has ended."""
        child = AddressSpace(files or self._files, self._binaries)
        child._mappings = dict(self._mappings)
        return child

    def map(self, mapping: Mapping) -> None:
        self._mappings.pop((mapping.start, mapping.end), None)
        self._mappings[mapping.start, mapping.end] = mapping
        self._places.clear()

    def forget(self) -> None:
        """After an exec."""
        self._mappings.clear()
        self._places.clear()
        self.jit.forget()

    def place(self, address: int) -> Place | None:
        """None where there is no code."""
        if place := self._places.get(address):
            return place
        for (start, end), mapping in reversed(self._mappings.items()):
            if start <= address < end:
                place = self._places[address] = self._place_in(mapping, address)
                return place
        return None

    def _place_in(self, mapping: Mapping, address: int) -> Place:
        if not mapping.inode and mapping.path != _VDSO:
            return Place(self.jit.frame(address))
        key = mapping.path, mapping.inode
        if key not in self._binaries:
            self._binaries[key] = None
            with suppress(OSError, XprobeError):
                self._binaries[key] = _vdso() if mapping.path == _VDSO else self._binary(mapping)
        if binary := self._binaries[key]:
            offset = 0 if mapping.path == _VDSO else mapping.offset
            return binary.place(address - mapping.start + offset)
        if (generated := self.jit.frame(address)).name:
            return Place(generated)
        return Place(Frame(kind="native", file=valid_unicode(mapping.path)))

    def _binary(self, mapping: Mapping) -> NativeNames:
        process, path = self._files.process, mapping.path
        with suppress(XprobeError):
            path = process.path_inside(path)
        image = Image(process, path, [mapping])
        # By its path first, since the process may have ended or mapped something else there.
        if (fd := self._files.open(image.path)) is not None:
            if os.fstat(fd).st_ino == mapping.inode:
                image.elf = Elf(fd, image.label)
            else:
                os.close(fd)
        return NativeNames(image.elf, find_debug_file(image))


def _vdso() -> NativeNames | None:
    """The kernel maps the same one into every process, so ours will do."""
    own = Process(os.getpid())
    for mapping in own.mappings(anonymous=True):
        if mapping.path == _VDSO:
            fd = memfd_create("vdso")
            os.write(fd, own.read_memory(mapping.start, mapping.end - mapping.start) or b"")
            return NativeNames(Elf(fd, _VDSO), None, can_be_probed=False)
    return None
