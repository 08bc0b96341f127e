"""The address space of each process that perf samples."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.perf.address_space import AddressSpace, Binaries
from xprobe.collectors.sampling.target_files import TargetFiles
from xprobe.errors import XprobeError
from xprobe.target.process.process import Process

# How far perf's records can be out of order, with much to spare.
_DISORDER_NS = 10**9


class Spaces:
    def __init__(self, processes: Sequence[Process]) -> None:
        binaries: Binaries = {}
        self._files = {each.pid: TargetFiles(each) for each in processes}
        self.by_pid = {pid: AddressSpace(files, binaries) for pid, files in self._files.items()}
        self._ended_ns: dict[int, int] = {}

    def fork(self, parent: int, pid: int) -> None:
        if parent not in self.by_pid:
            return
        self._forget(pid)  # an earlier process may have had that pid
        with suppress(XprobeError):
            self._files[pid] = TargetFiles(Process(pid))
        self.by_pid[pid] = self.by_pid[parent].forked(self._files.get(pid))
        if pid not in self._files:
            self.end(pid)

    def end(self, pid: int) -> None:
        """Its samples may be yet to come."""
        self._ended_ns.setdefault(pid, host_monotonic_ns())

    def forget_ended(self, taken_until_ns: int) -> None:
        """Those that have no more records to come."""
        before_ns = taken_until_ns - _DISORDER_NS
        for pid in list(takewhile(lambda pid: self._ended_ns[pid] < before_ns, self._ended_ns)):
            self._forget(pid)

    def close(self) -> None:
        for pid in list(self._files):
            self._forget(pid)

    def _forget(self, pid: int) -> None:
        self.by_pid.pop(pid, None)
        self._ended_ns.pop(pid, None)
        if files := self._files.pop(pid, None):
            files.close()
