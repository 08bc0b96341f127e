"""Places native/injector/stub.c in the target, and sends a thread there."""

import ctypes
import mmap
import struct
from collections.abc import Iterator

from xprobe.agent.injection.failures import failed
from xprobe.agent.injection.runtime import Runtime
from xprobe.agent.injection.state import ThreadState
from xprobe.agent.injection.tracee import Memory, Tracee
from xprobe.agent.layout import XP, xp
from xprobe.native import native_path
from xprobe.target.binary.elf import Elf
from xprobe.target.binary.symbols import Symbols
from xprobe.target.linux import open_regular
from xprobe.target.process.process import Process

_ALL_BUT_SETUID = 2**64 - 1 - (1 << 32)
_RENAMED = {"errno_location": "__errno_location"}


def _as_array(structure: type[ctypes.Structure], field: str, text: bytes) -> object:
    kind = next(each[1] for each in structure._fields_ if each[0] == field)
    return kind.from_buffer_copy(text.ljust(ctypes.sizeof(kind), b"\0"))


class Stub:
    def __init__(self, process: Process, runtime: Runtime, memory: Memory) -> None:
        self._memory = memory
        elf = Elf(open_regular(str(native_path("libxprobe_stub.so"))), "the stub")
        text, symbols = elf.section(".text"), Symbols(elf)
        assert text
        self._offsets = {
            each.name.symbol: each.address - text.address
            for each in symbols.functions([b"xp_stub_"])
        }
        calls = xp.stub_calls(
            entry_point=_as_array(xp.stub_calls, "entry_point", b"xprobe_agent_start")
        )
        for name, kind in calls._fields_:
            if kind is ctypes.c_uint64:
                setattr(calls, name, runtime.address_of(_RENAMED.get(name, name)))
        code, at = (
            bytearray(elf.contents(text)),
            symbols.variables("xp_stub_calls")[0] - text.address,
        )
        code[at : at + ctypes.sizeof(calls)] = bytes(calls)
        self._code = bytes(code)
        start = next(self._free_places(process, runtime), None)
        if start is None:
            raise failed(process.pid, f"its code has no {len(code):,} unused bytes in a row")
        self.place = range(start, start + len(code))

    def send(self, tracee: Tracee, thread: ThreadState, signal_mask: int, mailbox: bytes) -> int:
        """Returns the address at which the stub will report the mailbox's descriptor."""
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
            mailbox_name=_as_array(xp.stub_job, "mailbox_name", mailbox),
        )
        address = (frame.address - 16 - ctypes.sizeof(job)) & -16
        self._memory.write(self.place.start, self._code)
        self._memory.write(
            address, bytes(job).ljust(frame.address - address, b"\0") + frame.contents
        )
        # Up to here nothing that the target uses has changed, and from here it needs no help.
        thread.divert(self.place.start + self._offsets["xp_stub_borrow"], address, address)
        # The stub does this too, but a signal that is pending already must wait for the call's end.
        tracee.set_signal_mask(_ALL_BUT_SETUID)
        return address + int(xp.stub_job.mailbox.offset)

    def _free_places(self, process: Process, runtime: Runtime) -> Iterator[int]:
        """What is left of the last page of code, in an image that is never unloaded."""
        size = len(self._code)
        for image in (runtime.libc, runtime.loader, runtime.program):
            for segment in (each for each in image.elf.segments if each.executable):
                end = segment.address + segment.size
                start, page_end = (end + 15) & -16, -(-end // mmap.PAGESIZE) * mmap.PAGESIZE
                is_shared = any(end <= each.address < page_end for each in image.elf.segments)
                address = (image.load_bias() or 0) + start
                original = image.elf.read(segment.offset + start - segment.address, size).ljust(
                    size, b"\0"
                )
                if (
                    start + size <= page_end
                    and not is_shared
                    and self._memory.read(address, size) in (original, self._code)
                ):
                    yield address
        for vdso in (each for each in process.mappings(anonymous=True) if each.path == "[vdso]"):
            sections_at, entry_size, entries = struct.unpack(
                "<40xQ10xHH2x", self._memory.read(vdso.start, 64).ljust(64, b"\xff")
            )
            address = (vdso.start + sections_at + entry_size * entries + 15) & -16
            if address + size <= vdso.end and self._memory.read(address, size) in (
                bytes(size),
                self._code,
            ):
                yield address
