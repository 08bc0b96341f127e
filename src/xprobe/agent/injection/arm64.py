"""Reads the registers of a stopped arm64 thread, and builds and finds its signal frames."""

import errno
import struct
from collections.abc import Iterator
from typing import NamedTuple

from xprobe.agent.injection.errors import NotAtSafePoint
from xprobe.agent.injection.state import (
    GENERAL_REGISTERS,
    HandlerFrame,
    ResumeFrame,
    ThreadSnapshot,
    ThreadState,
    round_up,
)
from xprobe.agent.injection.syscalls import Syscall, syscall_name
from xprobe.agent.injection.tracee import Memory, Tracee
from xprobe.target.byte_search import find_all
from xprobe.target.linux import read_status

_GENERAL = struct.Struct("<34Q")
_NUMBER, _LINK, _SP, _PC, _STATE = 8, 30, 31, 32, 33
_SVC = bytes.fromhex("010000d4")
_BRANCH_TYPE = 3 << 10
# These are the ELF note types by which ptrace names register sets.
_FPSIMD, _THREAD_POINTER, _GUARDED_STACK = 2, 0x401, 0x410
_SVE, _STREAMING_SVE, _ZA = 0x405, 0x40B, 0x40C

# These are offsets in struct rt_sigframe, which ends in 4 KiB of records.
_STACK, _MASK, _REGISTERS, _RECORDS, _RECORD_BYTES = 144, 168, 312, 592, 4096
_FPSIMD_HEAD = struct.pack("<II", 0x46508001, 528)
_SVE_MAGIC = 0x53564501
_SCALABLE = struct.Struct("<IIHHH2x")


class _ScalableHeader(NamedTuple):
    """Holds the kernel's struct user_sve_header, or user_za_header, which has the same layout."""

    size: int
    max_size: int
    vector_length: int
    max_vector_length: int
    flags: int

    @property
    def has_data(self) -> bool:
        return self.size > _SCALABLE.size

    @property
    def has_sve_data(self) -> bool:
        """Says whether full SVE registers follow the header, and not just their FPSIMD parts."""
        return self.has_data and bool(self.flags & 1)


class Arm64State(ThreadState):
    def __init__(self, tracee: Tracee, memory: Memory, snapshot: ThreadSnapshot) -> None:
        self._tracee = tracee
        raw = tracee.registers(GENERAL_REGISTERS, _GENERAL.size)
        if len(raw) != _GENERAL.size:
            raise NotAtSafePoint("running 32-bit code")
        self._values = values = list(_GENERAL.unpack(raw))
        self.pc, self.sp = values[_PC], values[_SP]
        self.thread_pointer = int.from_bytes(tracee.registers(_THREAD_POINTER, 8), "little")
        self.call = self._find_call(memory, snapshot)

    def _find_call(self, memory: Memory, snapshot: ThreadSnapshot) -> Syscall | None:
        """Returns the thread's system call, and restarts one that the stop made fail.

        By the time of the stop, the kernel has set an interrupted call up to be restarted, and has
        forgotten it. Only the earlier snapshot tells that from a call that is yet to be made.
        """
        values, seen = self._values, snapshot.call
        name = syscall_name(values[_NUMBER] & 0xFFFFFFFF)
        # The first argument is not compared, because the call's result replaces it.
        if (
            seen
            and seen.name == name
            and seen.arguments[1:] == tuple(values[1:6])
            and snapshot.sp == self.sp
        ):
            if self.pc == seen.pc_after - len(_SVC):
                return Syscall(name, tuple(values[:6]), seen.pc_after)
            has_failed = self.pc == seen.pc_after and values[0] == 2**64 - errno.EINTR
            if has_failed and seen.may_fail_when_stopped and not self._has_signal():
                self.pc = values[_PC] = self.pc - len(_SVC)
                values[0] = seen.arguments[0]
                self._tracee.set_registers(GENERAL_REGISTERS, _GENERAL.pack(*values))
                return seen
        around_pc = memory.read(self.pc - len(_SVC), 2 * len(_SVC))
        if around_pc.endswith(_SVC):
            raise NotAtSafePoint("between system calls")
        if around_pc.startswith(_SVC):
            return Syscall(name, tuple(values[:6]), self.pc, is_unfinished=False)
        return None

    def _has_signal(self) -> bool:
        """Says whether a handler is about to run, in which case the EINTR is the program's own."""
        status = read_status(f"/proc/{self._tracee.tid}/status")
        own, shared, blocked, caught = (
            int(status[key], 16) for key in ("SigPnd", "ShdPnd", "SigBlk", "SigCgt")
        )
        return bool((own | shared) & ~blocked & caught)

    def return_address(self) -> int:
        return int(self._values[_LINK])

    def frame(self, signal_mask: int) -> ResumeFrame:
        if any(self._tracee.registers(_GUARDED_STACK, 24)[:8]):
            raise NotAtSafePoint("using a guarded control stack")
        matrix, streaming = self._scalable_header(_ZA), self._scalable_header(_STREAMING_SVE)
        if matrix.has_data or streaming.has_sve_data:
            raise NotAtSafePoint("using SME")
        floating = self._tracee.registers(_FPSIMD, 528)
        # ptrace has the status and control words after the vectors, and the frame before them.
        records = _FPSIMD_HEAD + floating[512:520] + floating[:512] + self._sve_record()
        if len(records) + 16 > _RECORD_BYTES:
            raise NotAtSafePoint("using long SVE vectors")
        contents = bytearray(_RECORDS) + records.ljust(_RECORD_BYTES, b"\0")
        struct.pack_into("<Q", contents, _MASK, signal_mask)
        _GENERAL.pack_into(contents, _REGISTERS, *self._values)
        address = (self.sp - len(contents)) & -16
        registers = address + _REGISTERS
        return ResumeFrame(
            address, bytes(contents), address + _STACK, registers + 8 * _PC, registers
        )

    def divert(self, pc: int, sp: int, argument: int) -> None:
        values = [argument, *self._values[1:_SP], sp, pc, self._values[_STATE] & ~_BRANCH_TYPE]
        self._tracee.set_registers(GENERAL_REGISTERS, _GENERAL.pack(*values))

    def signal_frames(self, stack: bytes) -> Iterator[HandlerFrame]:
        # A frame is recognised by the header of its first record.
        for at in find_all(stack, _FPSIMD_HEAD, _RECORDS):
            start = at - _RECORDS
            (pc,) = struct.unpack_from("<Q", stack, start + _REGISTERS + 8 * _PC)
            (mask,) = struct.unpack_from("<Q", stack, start + _MASK)
            yield HandlerFrame(self.sp + start, pc, mask)

    def _scalable_header(self, kind: int) -> _ScalableHeader:
        raw = self._tracee.registers(kind, _SCALABLE.size).ljust(_SCALABLE.size, b"\0")
        return _ScalableHeader(*_SCALABLE.unpack(raw))

    def _sve_record(self) -> bytes:
        """Returns the frame's record of the SVE registers, or b"" unless they are live.

        They are never live across a system call.
        """
        header = self._scalable_header(_SVE)
        if not header.has_sve_data:
            return b""
        # ptrace and the frame lay out 32 vectors, 16 predicates and the first-fault register alike.
        used = 32 * header.vector_length + 17 * header.vector_length // 8
        registers = self._tracee.registers(_SVE, round_up(header.size, 16))[_SCALABLE.size :][:used]
        padded = round_up(used, 16)
        record_head = struct.pack("<IIH6x", _SVE_MAGIC, 16 + padded, header.vector_length)
        return record_head + registers.ljust(padded, b"\0")
