"""The processes that the eBPF programs record: the map `members` of common.c."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from xprobe.collectors.ebpf import kernel
from xprobe.collectors.ebpf.layout import xp
from xprobe.errors import Code, XprobeError
from xprobe.target.process import PidNamespace, Process

_HOST_PID_NAMESPACE = 0xEFFFFFFC


def namespace_of(process: Process) -> PidNamespace | None:
    """None if xprobe sees the pids that the kernel itself uses."""
    on_host = os.stat("/proc/self/ns/pid").st_ino == _HOST_PID_NAMESPACE
    return None if on_host else process.pid_namespace()


class Members:
    def __init__(self, map_fd: int, news_fd: int, control: Any) -> None:
        self._fd, self._news_fd, self._control = map_fd, news_fd, control
        # By the pid that xprobe sees, the one that the programs look up.
        self._keys: dict[int, int] = {}

    def aim_at(self, process: Process) -> None:
        """Makes it the only one. Those that are added must share its PID namespace."""
        for pid in list(self._keys):
            self.remove(pid)
        if namespace := namespace_of(process):
            control = self._control
            control.namespace_device = namespace.kernel_device
            control.namespace_inode, control.namespace_depth = namespace.inode, namespace.depth
        self.add(process)

    def add(self, process: Process) -> None:
        namespace = namespace_of(process)
        if namespace and namespace.inode != self._control.namespace_inode:
            raise XprobeError(
                Code.COLLECTOR_UNAVAILABLE,
                "From inside a container, eBPF records the processes of one PID namespace only.",
                ["Run xprobe on the host."],
            )
        key = self._keys[process.pid] = namespace.pid if namespace else process.pid
        with suppress(FileExistsError):  # the kernel has followed it already
            kernel.write_map(
                self._fd, key, (xp.member * 1)(xp.member(pid=process.pid)), is_new=True
            )

    def remove(self, pid: int) -> None:
        if (key := self._keys.pop(pid, None)) is not None:
            kernel.delete_from_map(self._fd, key)

    @contextmanager
    def editing(self, pid: int) -> Iterator[Any]:
        """Its `struct xp_member`."""
        entry = (xp.member * 1)()
        try:
            kernel.read_map(self._fd, self._keys[pid], entry)
        except FileNotFoundError:  # it has ended, and the kernel has seen its pid reused
            yield entry[0]
            return
        before = bytes(entry)
        yield entry[0]
        if bytes(entry) != before:
            kernel.write_map(self._fd, self._keys[pid], entry)

    def news(self) -> Iterator[Any]:
        """Each `struct xp_news` since the last call."""
        while kernel.pop_queue(self._news_fd, item := xp.news()):
            if item.parent:
                self._keys[item.pid] = item.key
            yield item
