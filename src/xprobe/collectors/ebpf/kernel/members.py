"""The processes that the eBPF programs record: the map `members` of common.c."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from xprobe.collectors.ebpf.kernel import bpf as kernel
from xprobe.collectors.ebpf.kernel.news import News
from xprobe.collectors.ebpf.layout import XP, xp
from xprobe.errors import Code, XprobeError
from xprobe.target.process.process import PidNamespace, Process

_HOST_PID_NAMESPACE = 0xEFFFFFFC


def namespace_of(process: Process) -> PidNamespace | None:
    """None if xprobe sees the pids that the kernel itself uses."""
    on_host = os.stat("/proc/self/ns/pid").st_ino == _HOST_PID_NAMESPACE
    return None if on_host else process.pid_namespace()


class Members:
    def __init__(self, map_fd: int, news: News, control: Any) -> None:
        self._fd, self._news, self._control = map_fd, news, control
        # By the pid that xprobe sees, the one that the programs look up.
        self._keys: dict[int, int] = {}
        self._writing = threading.Lock()

    def aim_at(self, process: Process) -> None:
        """Makes it the only one. Those that are added must share its PID namespace."""
        for pid in list(self._keys):
            self.remove(pid)
        if namespace := namespace_of(process):
            control = self._control
            control.namespace_device = namespace.kernel_device
            control.namespace_inode, control.namespace_depth = namespace.inode, namespace.depth
        self.add(process)

    def add(self, process: Process) -> bool:
        """Returns whether it was a member already, as a child is that the kernel has followed."""
        namespace = namespace_of(process)
        if namespace and namespace.inode != self._control.namespace_inode:
            raise XprobeError(
                Code.COLLECTOR_UNAVAILABLE,
                "From inside a container, eBPF records the processes of one PID namespace only.",
                ["Run xprobe on the host."],
            )
        key = self._keys[process.pid] = namespace.pid if namespace else process.pid
        entry = (xp.member * 1)(xp.member(pid=process.pid))
        try:
            kernel.write_map(self._fd, key, entry, is_new=True)
        except FileExistsError:
            return True
        return False

    def pids(self) -> list[int]:
        return list(self._keys)

    def is_running(self, pid: int) -> bool:
        """Whether the pid is still that of a member."""
        with self.editing(pid) as member:
            return bool(member.pid and not member.has_ended)

    def remove(self, pid: int) -> None:
        if (key := self._keys.pop(pid, None)) is not None:
            kernel.delete_from_map(self._fd, key)

    @contextmanager
    def editing(self, pid: int) -> Iterator[Any]:
        """Yields its `struct xp_member`, which is all zeros if it has ended."""
        entry = self._read(pid)
        before = xp.member.from_buffer_copy(entry[0])
        yield entry[0]
        changed = [
            name
            for name, _ in xp.member._fields_
            if getattr(entry[0], name) != getattr(before, name)
        ]
        with self._writing:
            # The programs, or another thread, may have changed other fields in the meantime.
            if changed and (latest := self._read(pid))[0].pid:
                for name in changed:
                    setattr(latest[0], name, getattr(entry[0], name))
                kernel.write_map(self._fd, self._keys[pid], latest)

    def news(self) -> list[Any]:
        """Each `struct xp_news` since the last call."""
        items = self._news.take()
        self._keys |= {item.pid: item.key for item in items if item.kind == XP.NEWS_BIRTH}
        return items

    def _read(self, pid: int) -> Any:
        entry = (xp.member * 1)()
        with suppress(KeyError, FileNotFoundError):
            kernel.read_map(self._fd, self._keys[pid], entry)
        return entry
