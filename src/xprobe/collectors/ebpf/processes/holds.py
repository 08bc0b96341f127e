"""xprobe's side of hold.c: which files are worth a hold, and for how long a hold may last."""

import os
import re
import threading
import time
from collections.abc import Iterable, Sequence

from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.ebpf.kernel import bpf as kernel
from xprobe.collectors.ebpf.kernel.program import Program
from xprobe.collectors.ebpf.layout import XP, xp
from xprobe.selectors import Pattern

# A held thread goes on this long after xprobe was last seen to work.
_LEASE_NS = 750_000_000
_RENEW_S = 0.1
_PART_BYTES = 8


def file_key(fd: int) -> int:
    """The number by which hold.c knows a file. Devices are numbered differently in there."""
    status = os.fstat(fd)
    return (status.st_ino + status.st_size * 2654435761) % 2**32


def name_part(binary: Pattern) -> bytes:
    """A few bytes that are in the name of every file that BINARY selects by its name."""
    pieces = re.split(r"[*?]", binary.text.rpartition("/")[2]) if binary.is_glob else [binary.text]
    longest = os.fsencode(max(pieces, key=len))
    if len(longest) > _PART_BYTES:
        longest = longest.removeprefix(b"lib")
    return longest[:_PART_BYTES]


class Holds:
    def __init__(self, program: Program, binaries: Sequence[Pattern]) -> None:
        self._control = program.control
        self._tickets, self._judged = program.map_fd("holds"), program.map_fd("judged")
        self._has_ended = threading.Event()
        self._renewer: threading.Thread | None = None
        parts = list({name_part(each) for each in binaries})
        if len(parts) > XP.NAME_PARTS:
            parts = [b""]
        never = xp.name_part(bytes=1, mask=0)
        self._control.name_parts[:] = [never] * XP.NAME_PARTS
        for index, part in enumerate(parts):
            mask = (1 << 8 * len(part)) - 1
            self._control.name_parts[index] = xp.name_part(bytes=int.from_bytes(part), mask=mask)

    def allow(self) -> None:
        """Lets threads be held for as long as the calling thread keeps working.

        So if xprobe is stopped, killed, or stuck writing to a pipe, every hold soon ends.
        """
        clock = time.pthread_getcpuclockid(threading.get_ident())
        self._control.hold_until_ns = host_monotonic_ns() + _LEASE_NS
        self._renewer = threading.Thread(target=self._renew, args=(clock,), daemon=True)
        self._renewer.start()

    def judge(self, keys: Iterable[int]) -> None:
        """Nothing more is to be held for these files."""
        for key in keys:
            kernel.add_to_set(self._judged, key)

    def release(self, ticket: int) -> bool:
        """Returns whether the thread was still waiting."""
        return kernel.delete_from_map(self._tickets, ticket)

    def end(self) -> None:
        self._has_ended.set()
        if self._renewer:
            self._renewer.join()
        self._control.hold_until_ns = 0

    def _renew(self, clock: int) -> None:
        worked_ns = 0
        while not self._has_ended.wait(_RENEW_S):
            if worked_ns != (worked_ns := time.clock_gettime_ns(clock)):
                self._control.hold_until_ns = host_monotonic_ns() + _LEASE_NS
