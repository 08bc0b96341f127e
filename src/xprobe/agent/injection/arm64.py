"""Registers and signal frames of arm64."""

import errno
import struct
from collections.abc import Iterator

from xprobe.agent.injection.calls import Call, Sighting, call_name
from xprobe.agent.injection.failures import NotNow
from xprobe.agent.injection.state import (
    GENERAL_REGISTERS,
    Frame,
    Interrupted,
    ThreadState,
    occurrences,
)
from xprobe.agent.injection.tracee import Memory, Tracee
from xprobe.target.linux import read_status

_GENERAL = struct.Struct("<34Q")
_NUMBER, _LINK, _SP, _PC, _STATE = 8, 30, 31, 32, 33
_SVC = bytes.fromhex("010000d4")
_BRANCH_TYPE = 3 << 10
_FPSIMD, _THREAD_POINTER, _SVE, _STREAMING_SVE, _ZA, _GUARDED_STACK = (
    2,
    0x401,
    0x405,
    0x40B,
    0x40C,
    0x410,
)

# Offsets in struct rt_sigframe, which ends in 4 KiB of records.
_STACK, _MASK, _REGISTERS, _RECORDS, _RECORD_BYTES = 144, 168, 312, 592, 4096
_FPSIMD_HEAD = struct.pack("<II", 0x46508001, 528)
_SVE_MAGIC = 0x53564501
# struct user_sve_header and user_za_header: size, its maximum, vector length, its maximum, flags.
_SCALABLE = struct.Struct("<IIHHH2x")


class Arm64State(ThreadState):
    def __init__(self, tracee: Tracee, memory: Memory, sighting: Sighting) -> None:
        self._tracee = tracee
        raw = tracee.registers(GENERAL_REGISTERS, _GENERAL.size)
        if len(raw) != _GENERAL.size:
            raise NotNow("running 32-bit code")
        self._values = values = list(_GENERAL.unpack(raw))
        self.pc, self.sp = values[_PC], values[_SP]
        self.thread_pointer = int.from_bytes(tracee.registers(_THREAD_POINTER, 8), "little")
        self.call = self._find_call(memory, sighting)

    def _find_call(self, memory: Memory, sighting: Sighting) -> Call | None:
        """By the time of the stop, the kernel has set a call up to be made again, and forgotten it.
        Only what /proc showed before tells that from a call that is yet to be made."""
        values, seen = self._values, sighting.call
        name = call_name(values[_NUMBER] & 0xFFFFFFFF)
        if seen and (seen.name, seen.arguments[1:], sighting.sp) == (
            name,
            tuple(values[1:6]),
            self.sp,
        ):
            if self.pc == seen.pc_after - len(_SVC):
                return Call(name, tuple(values[:6]), seen.pc_after)
            has_failed = self.pc == seen.pc_after and values[0] == 2**64 - errno.EINTR
            if has_failed and seen.may_fail_when_stopped and not self._has_signal():
                self.pc = values[_PC] = self.pc - len(_SVC)
                values[0] = seen.arguments[0]
                self._tracee.set_registers(GENERAL_REGISTERS, _GENERAL.pack(*values))
                return seen
        here = memory.read(self.pc - len(_SVC), 2 * len(_SVC))
        if here.endswith(_SVC):
            raise NotNow("between system calls")
        return Call(name, tuple(values[:6]), self.pc, False) if here.startswith(_SVC) else None

    def _has_signal(self) -> bool:
        status = read_status(f"/proc/{self._tracee.tid}/status")
        own, shared, blocked, caught = (
            int(status[key], 16) for key in ("SigPnd", "ShdPnd", "SigBlk", "SigCgt")
        )
        return bool((own | shared) & ~blocked & caught)

    def return_address(self) -> int:
        return int(self._values[_LINK])

    def frame(self, signal_mask: int) -> Frame:
        if any(self._tracee.registers(_GUARDED_STACK, 24)[:8]):
            raise NotNow("using a guarded control stack")
        matrix, streaming = (self._scalable_header(each) for each in (_ZA, _STREAMING_SVE))
        if matrix[0] > _SCALABLE.size or (streaming[0] > _SCALABLE.size and streaming[4] & 1):
            raise NotNow("using SME")
        floating = self._tracee.registers(_FPSIMD, 528)
        records = _FPSIMD_HEAD + floating[512:520] + floating[:512] + self._sve_record()
        if len(records) + 16 > _RECORD_BYTES:
            raise NotNow("using long SVE vectors")
        contents = bytearray(_RECORDS) + records.ljust(_RECORD_BYTES, b"\0")
        struct.pack_into("<Q", contents, _MASK, signal_mask)
        _GENERAL.pack_into(contents, _REGISTERS, *self._values)
        address = (self.sp - len(contents)) & -16
        registers = address + _REGISTERS
        return Frame(address, bytes(contents), address + _STACK, registers + 8 * _PC, registers)

    def divert(self, pc: int, sp: int, argument: int) -> None:
        values = [argument, *self._values[1:_SP], sp, pc, self._values[_STATE] & ~_BRANCH_TYPE]
        self._tracee.set_registers(GENERAL_REGISTERS, _GENERAL.pack(*values))

    def signal_frames(self, stack: bytes) -> Iterator[Interrupted]:
        for at in occurrences(stack, _FPSIMD_HEAD, _RECORDS):
            start = at - _RECORDS
            pc, mask = (
                struct.unpack_from("<Q", stack, start + each)[0]
                for each in (_REGISTERS + 8 * _PC, _MASK)
            )
            yield Interrupted(self.sp + start, pc, mask)

    def _scalable_header(self, kind: int) -> tuple[int, ...]:
        return _SCALABLE.unpack(
            self._tracee.registers(kind, _SCALABLE.size).ljust(_SCALABLE.size, b"\0")
        )

    def _sve_record(self) -> bytes:
        """Empty unless SVE registers are live, which they never are across a system call."""
        size, _, length, _, flags = self._scalable_header(_SVE)
        if not flags & 1 or size <= _SCALABLE.size:
            return b""
        # 32 vectors, 16 predicates and the first-fault register, laid out alike in both.
        used = 32 * length + 17 * length // 8
        registers = self._tracee.registers(_SVE, (size + 15) & -16)[_SCALABLE.size :][:used]
        padded = (used + 15) & -16
        return struct.pack("<IIH6x", _SVE_MAGIC, 16 + padded, length) + registers.ljust(
            padded, b"\0"
        )
