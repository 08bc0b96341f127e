"""Copies the code of native/injector/stub.c into the target, and sends a thread to it."""

import ctypes
import mmap
import struct

from xprobe.agent.injection.errors import injection_failed
from xprobe.agent.injection.runtime import Runtime
from xprobe.agent.injection.state import ThreadState, round_up
from xprobe.agent.injection.tracee import Memory, Tracee
from xprobe.agent.layout import XP, xp
from xprobe.native import native_path
from xprobe.target.binary.elf import Elf
from xprobe.target.binary.symbols import Symbols
from xprobe.target.linux import open_regular
from xprobe.target.process.process import Process

# This mask blocks every signal except the one that glibc sends to all threads for setuid.
_ALL_BUT_SETUID = 2**64 - 1 - (1 << 32)
_RENAMED = {"errno_location": "__errno_location"}


def _as_array(structure: type[ctypes.Structure], field: str, text: bytes) -> object:
    """Returns `text`, padded with zeros, as a value for a struct's array field."""
    kind = next(declared[1] for declared in structure._fields_ if declared[0] == field)
    return kind.from_buffer_copy(text.ljust(ctypes.sizeof(kind), b"\0"))


def _addresses_for_stub(runtime: Runtime) -> bytes:
    """Returns the stub's struct xp_stub_calls, filled in for this target."""
    calls = xp.stub_calls(
        entry_point=_as_array(xp.stub_calls, "entry_point", b"xprobe_agent_start")
    )
    for name, kind in calls._fields_:
        if kind is ctypes.c_uint64:
            setattr(calls, name, runtime.address_of(_RENAMED.get(name, name)))
    return bytes(calls)


class Stub:
    """Holds the stub's code, linked for one target, and the place where it will go.

    Nothing is written to the target before `send`.
    """

    def __init__(self, process: Process, runtime: Runtime, memory: Memory) -> None:
        self._memory = memory
        elf = Elf(open_regular(str(native_path("libxprobe_stub.so"))), "the stub")
        text, symbols = elf.section(".text"), Symbols(elf)
        assert text
        self._offsets = {
            symbol.name.symbol: symbol.address - text.address
            for symbol in symbols.functions([b"xp_stub_"])
        }
        calls = _addresses_for_stub(runtime)
        calls_at = symbols.variables("xp_stub_calls")[0] - text.address
        code = bytearray(elf.contents(text))
        code[calls_at : calls_at + len(calls)] = calls
        self._code = bytes(code)
        start = self._place_after_code(runtime) or self._place_in_vdso(process)
        if start is None:
            reason = f"its code has no {len(code):,} unused bytes in a row"
            raise injection_failed(process.pid, reason)
        self.place = range(start, start + len(code))

    def send(self, tracee: Tracee, thread: ThreadState, signal_mask: int, memfd_name: bytes) -> int:
        """Writes the stub and a frame that resumes the thread, and diverts the thread to the stub.

        Returns the address at which the stub will report its memfd's descriptor.
        """
        frame, call = thread.frame(signal_mask), thread.call
        job = xp.stub_job(
            loader=self.place.start + self._offsets["xp_stub_load"],
            frame=frame.address,
            signal_mask=signal_mask,
            interruption=call.interruption if call else XP.NOT_IN_CALL,
            pc_after_call=call.pc_after if call else 0,
            signal_stack=frame.signal_stack,
            pc=frame.pc,
            result=frame.result,
            memfd_name=_as_array(xp.stub_job, "memfd_name", memfd_name),
        )
        address = (frame.address - 16 - ctypes.sizeof(job)) & -16
        self._memory.write(self.place.start, self._code)
        self._memory.write(
            address, bytes(job).ljust(frame.address - address, b"\0") + frame.contents
        )
        # Up to here nothing that the target uses has changed, and from here it needs no help.
        thread.divert(self.place.start + self._offsets["xp_stub_borrow"], address, address)
        # The stub blocks signals too, but one that is already pending would be delivered before
        # that. It must wait until the stub has finished the thread's system call.
        tracee.set_signal_mask(_ALL_BUT_SETUID)
        return address + int(xp.stub_job.memfd_report.offset)

    def _place_after_code(self, runtime: Runtime) -> int | None:
        """Finds room in the rest of the last page of code, in an image that is never unloaded.

        The bytes there must be as in the file, or be this same stub from an earlier injection.
        """
        size = len(self._code)
        for image in (runtime.libc, runtime.loader, runtime.program):
            for segment in image.elf.segments:
                if not segment.executable:
                    continue
                end = segment.address + segment.size
                start, page_end = round_up(end, 16), round_up(end, mmap.PAGESIZE)
                is_shared = any(end <= other.address < page_end for other in image.elf.segments)
                if start + size > page_end or is_shared:
                    continue
                address = (image.load_bias() or 0) + start
                original = image.elf.read(segment.offset + start - segment.address, size)
                if self._memory.read(address, size) in (original.ljust(size, b"\0"), self._code):
                    return address
        return None

    def _place_in_vdso(self, process: Process) -> int | None:
        """Finds room in the zeros after the vDSO's section headers, which end its ELF image."""
        size = len(self._code)
        for mapping in process.mappings(anonymous=True):
            if mapping.path != "[vdso]":
                continue
            header = self._memory.read(mapping.start, 64).ljust(64, b"\xff")
            sections_at, entry_size, entries = struct.unpack("<40xQ10xHH2x", header)
            address = round_up(mapping.start + sections_at + entry_size * entries, 16)
            if address + size > mapping.end:
                continue
            if self._memory.read(address, size) in (bytes(size), self._code):
                return address
        return None
