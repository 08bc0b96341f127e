"""Stops one thread briefly with ptrace, and reads and writes the target's memory."""

import ctypes
import os
import signal
import struct
import time
from contextlib import suppress
from itertools import count
from typing import Self

from xprobe.agent.injection.errors import NotAtSafePoint
from xprobe.target.linux import syscall

_DETACH, _GET_REGISTERS, _SET_REGISTERS, _SEIZE, _INTERRUPT = 17, 0x4204, 0x4205, 0x4206, 0x4207
_GET_MASK, _SET_MASK, _GET_FILTER, _GET_RSEQ = 0x420A, 0x420B, 0x420C, 0x420F
_INTERRUPT_STOP = 128 << 8 | signal.SIGTRAP
_ANY_THREAD = 0x40000000
_RSEQ_SECTION = 8


class Tracee:
    """Keeps a thread stopped for the length of a `with` block.

    If the thread cannot be stopped, it is left as it was.
    """

    def __init__(self, tid: int, deadline: float) -> None:
        self.tid = tid
        self._deadline = deadline

    def __enter__(self) -> Self:
        self._ptrace(_SEIZE)
        self._ptrace(_INTERRUPT)
        if (status := self._await_stop()) == _INTERRUPT_STOP:
            return self
        if status >> 8 == 0:
            # The thread stopped to take a signal, which must be passed on to it.
            self._ptrace(_DETACH, data=status)
            raise NotAtSafePoint("taking a signal")
        self._ptrace(_DETACH)
        raise NotAtSafePoint("stopped")

    def __exit__(self, *_: object) -> None:
        with suppress(ProcessLookupError):
            self._ptrace(_DETACH)

    def registers(self, kind: int, most: int) -> bytes:
        """Returns a register set by its ELF note type, or b"" if the machine has no such set."""
        buffer = ctypes.create_string_buffer(most)
        vector = ctypes.create_string_buffer(struct.pack("QQ", ctypes.addressof(buffer), most), 16)
        try:
            self._ptrace(_GET_REGISTERS, kind, vector)
        except ProcessLookupError:
            raise
        except OSError:
            return b""
        return buffer.raw[: struct.unpack("QQ", vector)[1]]

    def set_registers(self, kind: int, values: bytes) -> None:
        buffer = ctypes.create_string_buffer(values, len(values))
        self._ptrace(
            _SET_REGISTERS, kind, struct.pack("QQ", ctypes.addressof(buffer), len(values)) + b"\0"
        )

    def signal_mask(self) -> int:
        """Returns the blocked signals. Inside ppoll and its like, it is the mask to be restored."""
        mask = ctypes.create_string_buffer(8)
        self._ptrace(_GET_MASK, 8, mask)
        return int.from_bytes(mask, "little")

    def set_signal_mask(self, mask: int) -> None:
        self._ptrace(_SET_MASK, 8, struct.pack("Q", mask))

    def rseq_section_address(self) -> int | None:
        """Returns the address of the word that points to the current restartable sequence."""
        configuration = ctypes.create_string_buffer(24)
        with suppress(OSError):
            self._ptrace(_GET_RSEQ, len(configuration), configuration)
        area: int = struct.unpack_from("Q", configuration)[0]
        return area + _RSEQ_SECTION if area else None

    def seccomp_filters(self) -> tuple[bytes, ...] | None:
        """Returns the thread's filters as BPF programs, or None if xprobe may not read them."""
        filters: list[bytes] = []
        for index in count():
            program = ctypes.create_string_buffer(8 * 4096)
            try:
                length = self._ptrace(_GET_FILTER, index, program)
            except OSError:
                break
            filters.append(program.raw[: 8 * length])
        return tuple(filters) or None

    def _await_stop(self) -> int:
        """Waits for the thread to stop, and returns the status of that stop."""
        # WNOWAIT leaves the stop unreaped, so the thread keeps its signal even if xprobe dies here.
        flags = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT | _ANY_THREAD
        while not (stop := os.waitid(os.P_PID, self.tid, flags)):
            if time.monotonic() > self._deadline:
                raise TimeoutError
            time.sleep(1e-5)
        if stop.si_code != os.CLD_TRAPPED:
            raise NotAtSafePoint("exiting")
        return stop.si_status

    def _ptrace(
        self, request: int, address: int = 0, data: "int | bytes | ctypes.Array[ctypes.c_char]" = 0
    ) -> int:
        return syscall("ptrace", request, self.tid, address, data)


class Memory:
    """Reads and writes the target's memory through /proc/PID/mem.

    After an exec the open file is empty, so the new program is never written to.
    """

    def __init__(self, pid: int) -> None:
        self.fd = os.open(f"/proc/{pid}/mem", os.O_RDWR)

    def close(self) -> None:
        os.close(self.fd)

    def read(self, address: int, size: int) -> bytes:
        with suppress(OSError, OverflowError):
            return os.pread(self.fd, size, address)
        return b""

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def write(self, address: int, data: bytes) -> None:
        with suppress(OSError):
            if os.pwrite(self.fd, data, address) == len(data):
                return
        raise NotAtSafePoint("in memory that xprobe cannot write")
