"""Tells agents that a recording is over, even if xprobe is killed. See core/lifeline.h."""

import ctypes
import itertools
import mmap
import os
import struct
import time

from xprobe.agent.layout import XP, xp
from xprobe.target.linux import memfd_create, syscall

_PROCESS_SHARED, _ROBUST, _FUTEX_WAKE, _EVERYONE = 1, 1, 1, 2**31 - 1
_libc = ctypes.CDLL(None)
_NUMBERS = itertools.count(1)


class Lifeline:
    """Holds a robust mutex in shared memory, for as long as a recording lasts.

    Agents can read the mutex, and the kernel releases it if xprobe dies. The thread that creates a
    lifeline holds it, and must be the one to call `cut`.
    """

    def __init__(self) -> None:
        # The names of the lifeline's mapping and of each ring that goes with it end in this.
        self.suffix = f"{XP.AGENT_VERSION}:{os.getpid()}:{next(_NUMBERS)}"
        self._memory: mmap.mmap | None = None
        with open(memfd_create(f"{XP.LIFELINE_PREFIX}:{self.suffix}"), "r+b", 0) as file:
            file.truncate(mmap.PAGESIZE)
            memory = mmap.mmap(file.fileno(), mmap.PAGESIZE)
            # The mutex has pointers that xprobe follows, so no target may write to it.
            os.fchmod(file.fileno(), 0o400)
            self.fd = os.open(f"/proc/self/fd/{file.fileno()}", os.O_RDONLY)
        self._mutex = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(memory)))
        attributes = ctypes.byref(ctypes.c_uint64())
        _libc.pthread_mutexattr_init(attributes)
        _libc.pthread_mutexattr_setpshared(attributes, _PROCESS_SHARED)
        _libc.pthread_mutexattr_setrobust(attributes, _ROBUST)
        error = _libc.pthread_mutex_init(self._mutex, attributes)
        if not error:
            error = _libc.pthread_mutex_lock(self._mutex)
        if error:
            os.close(self.fd)
            raise OSError(error, os.strerror(error))
        self._memory = memory

    def promise_answers(self, seconds: float) -> None:
        """Tells forks how long to wait for xprobe's answer. Any thread may call it, until `cut`."""
        assert self._memory
        until_ns = time.time_ns() + int(seconds * 1e9)
        struct.pack_into("Q", self._memory, xp.lifeline_page.answers_until_ns.offset, until_ns)

    def cut(self) -> None:
        """Ends the recording in every process that has this lifeline."""
        if self._memory is None:
            return
        if error := _libc.pthread_mutex_unlock(self._mutex):
            raise OSError(error, os.strerror(error))
        syscall("futex", self._mutex.value or 0, _FUTEX_WAKE, _EVERYONE)
        self._memory.close()
        self._memory = None
        os.close(self.fd)

    def __del__(self) -> None:
        # glibc keeps a held mutex in a list, so its memory must not just vanish.
        self.cut()
