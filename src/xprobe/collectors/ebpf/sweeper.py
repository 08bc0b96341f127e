"""Has the kernel write the requests of connections on which no more syscalls come."""

import ctypes
import struct
import time
from collections.abc import Iterator

from xprobe.collectors.bpf import bpf
from xprobe.collectors.bpf.layout import XP, xp
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.ebpf.kernel.program import Program

_EVERY_S = 0.25
# With very many connections, sweeps come less often, so that they take at most this share of time.
_MOST_SHARE = 0.02
# Of a `struct xp_connection`, these are `done_ns`, `pid`, `span_id`, `read_ns` and `swept_id`.
_FIELDS = struct.Struct(
    f"QI4xQQ{xp.connection.swept_id.offset - xp.open_request.arrived_ns.offset}x"
    f"Q{ctypes.sizeof(xp.connection) - xp.connection.hello_ns.offset}x"
)


class Sweeper:
    """Finds the connections whose reply a silence has ended, and those of processes that ended."""

    def __init__(self, program: Program) -> None:
        self._program, self._map = program, program.map_fd("connections")
        self._inodes = (ctypes.c_uint64 * XP.MOST_CONNECTIONS)()
        self._connections = (xp.connection * XP.MOST_CONNECTIONS)()
        self._gone: set[int] = set()
        self._due_s = 0.0

    def on_process_exit(self, pid: int) -> None:
        self._gone.add(pid)

    def sweep_if_due(self) -> None:
        if (began_s := time.monotonic()) < self._due_s:
            return
        silent_ns = host_monotonic_ns() - XP.SWEEP_MARGIN_NS
        resumed_ns = self._program.control.resumed_ns
        for inode, (done_ns, pid, span_id, read_ns, swept_id) in self._read():
            if pid in self._gone:
                self._sweep(inode, XP.SWEEP_GONE)
            elif span_id not in (0, swept_id) and (
                0 < done_ns <= silent_ns or read_ns < resumed_ns
            ):
                self._sweep(inode, XP.SWEEP_SILENT)
        self._gone.clear()
        self._due_s = began_s + max(_EVERY_S, (time.monotonic() - began_s) / _MOST_SHARE)

    def forget_idle(self) -> None:
        """Frees the connections with nothing to write, as a close between windows is unseen."""
        for inode, (_, _, span_id, _, swept_id) in self._read():
            if span_id in (0, swept_id):
                self._sweep(inode, XP.SWEEP_GONE)

    def sweep_all(self, mode: int) -> None:
        """Writes every request that is left, in that `xp_mode`. The hooks must be detached."""
        self._program.control.mode = mode
        for inode, (_, pid, span_id, _, swept_id) in self._read():
            if span_id and span_id != swept_id:
                self._sweep(inode, XP.SWEEP_GONE if pid in self._gone else XP.SWEEP_LAST)
        self._program.control.mode = XP.MODE_OFF

    def _read(self) -> Iterator[tuple[int, tuple[int, ...]]]:
        count = bpf.read_whole_map(self._map, self._inodes, self._connections)
        used = memoryview(self._connections).cast("B")[: count * _FIELDS.size]
        return zip(self._inodes[:count], _FIELDS.iter_unpack(used), strict=True)

    def _sweep(self, inode: int, why: int) -> None:
        bpf.run_program(self._program.load("on_sweep"), inode, why)
