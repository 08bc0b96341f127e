"""The address space of each process that perf samples."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from xprobe.collectors.sampling.perf.address_space import AddressSpace, Binaries
from xprobe.collectors.sampling.target_files import TargetFiles
from xprobe.errors import XprobeError
from xprobe.target.process import Process

# The samples of a process can arrive after its end, so this many are remembered.
_ENDED_KEPT = 512


class Spaces:
    def __init__(self, processes: Sequence[Process]) -> None:
        binaries: Binaries = {}
        self._files = {each.pid: TargetFiles(each) for each in processes}
        self.by_pid = {pid: AddressSpace(files, binaries) for pid, files in self._files.items()}
        self._ended: deque[int] = deque()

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
        if pid not in self._ended:
            self._ended.append(pid)
        if len(self._ended) > _ENDED_KEPT:
            self._forget(self._ended[0])

    def close(self) -> None:
        for pid in list(self._files):
            self._forget(pid)

    def _forget(self, pid: int) -> None:
        self.by_pid.pop(pid, None)
        if pid in self._ended:
            self._ended.remove(pid)
        if files := self._files.pop(pid, None):
            files.close()
