"""Reads the registers of a stopped x86-64 thread, and builds and finds its signal frames."""

import errno
import struct
from collections.abc import Iterator

from xprobe.agent.injection.errors import NotAtSafePoint
from xprobe.agent.injection.state import (
    GENERAL_REGISTERS,
    HandlerFrame,
    ResumeFrame,
    ThreadSnapshot,
    ThreadState,
)
from xprobe.agent.injection.syscalls import Syscall, syscall_name
from xprobe.agent.injection.tracee import Memory, Tracee
from xprobe.target.byte_search import find_all

_PTRACE_ORDER = (
    "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss "
    "fs_base gs_base ds es fs gs"
)
_FRAME_ORDER = "r8 r9 r10 r11 r12 r13 r14 r15 rdi rsi rbp rbx rdx rax rcx rsp rip eflags"
_ARGUMENTS = "rdi rsi rdx r10 r8 r9"
_GENERAL = struct.Struct("<27Q")
_NO_CALL = 2**64 - 1
_SYSCALL = b"\x0f\x05"
# An interrupted call holds one of the kernel's ERESTART codes in rax. ERESTARTNOHAND (514) restarts
# the call unless a signal handler runs.
_RESTARTS = (-512, -513, -514, -516)
_RESTART_UNLESS_HANDLED = 2**64 - 514
_RED_ZONE = 128
_DIRECTION_AND_TRAP_FLAGS = 0x500

# These are struct ucontext and some offsets in it.
_CONTEXT = struct.Struct("<QQ24x18Q4H32xQ64xQ")
_STACK, _RAX, _RIP, _SEGMENTS, _VECTORS, _MASK = 16, 144, 168, 184, 224, 296
_CONTEXT_FLAGS = 7  # The frame has extended state, and its ss is to be restored exactly.
_USER_SEGMENTS = struct.pack("<4H", 0x33, 0, 0, 0x2B)

# These are the ELF note types by which ptrace names register sets.
_EXTENDED_STATE, _SHADOW_STACK = 0x202, 0x204
# These are offsets and markers in the XSAVE area.
_SOFTWARE_BYTES, _STATE_HEADER = 464, 512
_FIRST_MAGIC, _LAST_MAGIC = 0x46505853, 0x46505845
_TILE_DATA, _TILE_DATA_OFFSET = 1 << 18, 2816


class X86State(ThreadState):
    def __init__(self, tracee: Tracee, memory: Memory, snapshot: ThreadSnapshot) -> None:
        self._tracee, self._memory = tracee, memory
        raw = tracee.registers(GENERAL_REGISTERS, _GENERAL.size)
        if len(raw) != _GENERAL.size:
            raise NotAtSafePoint("running 32-bit code")
        self._values = values = dict(zip(_PTRACE_ORDER.split(), _GENERAL.unpack(raw), strict=True))
        self.pc, self.sp, self.thread_pointer = values["rip"], values["rsp"], values["fs_base"]
        self.call = None
        if values["orig_rax"] < 1 << 16 and memory.read(self.pc - 2, 2) == _SYSCALL:
            name, result = syscall_name(values["orig_rax"]), values["rax"] - 2**64
            arguments = tuple(values[register] for register in _ARGUMENTS.split())
            self.call = Syscall(name, arguments, self.pc, result in _RESTARTS)
            if result == -errno.EINTR and self.call.may_fail_when_stopped:
                self._set(rax=_RESTART_UNLESS_HANDLED)
                self.call = Syscall(name, arguments, self.pc)

    def return_address(self) -> int:
        return self._memory.word(self.sp)

    def frame(self, signal_mask: int) -> ResumeFrame:
        if self._tracee.registers(_SHADOW_STACK, 8):
            raise NotAtSafePoint("using a shadow stack")
        values = dict(self._values)
        if self.call and self.call.is_unfinished:
            values |= {"rax": values["orig_rax"], "rip": self.pc - len(_SYSCALL)}
        vectors = self._vector_state()
        vectors_at = (self.sp - _RED_ZONE - len(vectors)) & -64
        address = (vectors_at - _CONTEXT.size) & -16
        general = (values[register] for register in _FRAME_ORDER.split())
        context = _CONTEXT.pack(
            _CONTEXT_FLAGS, 0, *general, values["cs"], 0, 0, values["ss"], vectors_at, signal_mask
        )
        contents = context.ljust(vectors_at - address, b"\0") + vectors
        return ResumeFrame(address, contents, address + _STACK, address + _RIP, address + _RAX)

    def divert(self, pc: int, sp: int, argument: int) -> None:
        flags = self._values["eflags"] & ~_DIRECTION_AND_TRAP_FLAGS
        self._set(rip=pc, rsp=sp - 8, rdi=argument, eflags=flags, orig_rax=_NO_CALL)

    def signal_frames(self, stack: bytes) -> Iterator[HandlerFrame]:
        # A frame is recognised by its segment registers, and by its pointer to just above itself.
        for at in find_all(stack, _USER_SEGMENTS, _SEGMENTS):
            start = at - _SEGMENTS
            if start + _CONTEXT.size <= len(stack):
                (pc,) = struct.unpack_from("<Q", stack, start + _RIP)
                (vectors,) = struct.unpack_from("<Q", stack, start + _VECTORS)
                (mask,) = struct.unpack_from("<Q", stack, start + _MASK)
                if 0 < vectors - (self.sp + start) < 4096:
                    yield HandlerFrame(self.sp + start, pc, mask)

    def _set(self, **changed: int) -> None:
        self._tracee.set_registers(
            GENERAL_REGISTERS, _GENERAL.pack(*(self._values | changed).values())
        )

    def _vector_state(self) -> bytes:
        """Returns ptrace's XSAVE area, with the markers that a signal frame needs added."""
        state = bytearray(self._tracee.registers(_EXTENDED_STATE, 1 << 15))
        if not state:
            raise NotAtSafePoint("on a processor without XSAVE")
        (features,) = struct.unpack_from("<Q", state, _SOFTWARE_BYTES)
        (in_use,) = struct.unpack_from("<Q", state, _STATE_HEADER)
        # Given more state than the thread has room for, the kernel would restore only SSE's.
        if features & ~in_use & _TILE_DATA:
            features &= ~_TILE_DATA
            del state[_TILE_DATA_OFFSET:]
        notes = (_FIRST_MAGIC, len(state) + 4, features, len(state))
        struct.pack_into("<IIQI28x", state, _SOFTWARE_BYTES, *notes)
        return bytes(state) + struct.pack("<I", _LAST_MAGIC)
