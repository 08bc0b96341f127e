"""Reads the ring in which the eBPF programs tell of births, execs and holds."""

import ctypes
import select
from typing import Any

from xprobe.collectors.ebpf.kernel.bcc_loader import load_bcc
from xprobe.collectors.ebpf.layout import xp


class News:
    def __init__(self, ring_fd: int) -> None:
        self._items: list[Any] = []
        self._bcc = load_bcc().libbcc
        self._callback = self._bcc._RINGBUF_CB_TYPE(self._keep)
        self._reader = self._bcc.lib.bpf_new_ringbuf(ring_fd, self._callback, None)
        if not self._reader:
            raise MemoryError("bcc could not map a ring")
        # The ring itself is readable after any news. This is so only after news that is urgent.
        self.urgent = select.epoll()
        self.urgent.register(ring_fd, select.EPOLLIN | select.EPOLLET)

    def take(self) -> list[Any]:
        """Each `struct xp_news` since the last call."""
        self.urgent.poll(0)
        self._bcc.lib.bpf_consume_ringbuf(self._reader)
        items, self._items = self._items, []
        return items

    def close(self) -> None:
        self.urgent.close()
        self._bcc.lib.bpf_free_ringbuf(self._reader)

    def _keep(self, context: int | None, address: int, size: int) -> int:
        item = xp.news()
        ctypes.memmove(ctypes.byref(item), address, min(size, ctypes.sizeof(item)))
        self._items.append(item)
        return 0
