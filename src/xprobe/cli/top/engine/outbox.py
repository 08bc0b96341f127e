"""Sends the recorder's messages to the view, without ever making the recorder wait."""

import os
import threading
from collections import deque
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import NamedTuple

import zstandard

from xprobe.cli.top.messages import Found, FromRecorder, Packed, Saved, Tick
from xprobe.recording.pipeline.recent import Excerpt

# While the view reads nothing, as when it is suspended, the oldest figures past these are dropped.
_MOST_WAITING = 240
_MOST_WAITING_BYTES = 64 << 20


class _Letter(NamedTuple):
    message: FromRecorder
    # This is to become the message's `capture`.
    excerpt: Excerpt | None
    size: int


class Outbox:
    """Queues messages for a thread that compresses and sends them."""

    def __init__(self, view: Connection) -> None:
        self._view = view
        self._waiting: deque[_Letter | None] = deque()
        self._changed = threading.Condition()
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._thread = threading.Thread(target=self._send_all, daemon=True)
        self._thread.start()

    def put(self, message: FromRecorder, excerpt: Excerpt | None = None) -> None:
        with self._changed:
            self._drop_oldest_figures()
            self._waiting.append(_Letter(message, excerpt, excerpt.size if excerpt else 0))
            self._changed.notify()

    def close(self) -> None:
        """Waits until all has been sent, or the view has gone."""
        with self._changed:
            self._waiting.append(None)
            self._changed.notify()
        self._thread.join()

    def _drop_oldest_figures(self) -> None:
        figures = [one for one in self._waiting if one and isinstance(one.message, Tick | Found)]
        count, size = len(figures), sum(letter.size for letter in figures)
        dropped = set()
        for letter in figures:
            if count <= _MOST_WAITING and size <= _MOST_WAITING_BYTES:
                break
            dropped.add(id(letter))
            count, size = count - 1, size - letter.size
        if dropped:
            self._waiting = deque(one for one in self._waiting if id(one) not in dropped)

    def _send_all(self) -> None:
        with suppress(OSError):
            while self._send_next():
                pass

    def _send_next(self) -> bool:
        """Waits for a message, and sends it. Returns False once the outbox is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            if (letter := self._waiting.popleft()) is None:
                return False
        message, excerpt, size = letter
        if excerpt:
            assert isinstance(message, Found | Saved)
            data = self._compressor.compress(b"".join(excerpt.pieces))
            message = replace(
                message, capture=Packed(excerpt.first_ns, excerpt.last_ns, size, data)
            )
        self._view.send(message)
        return True


def leave_terminal() -> None:
    """Keeps whatever this process and its children print off the view's screen."""
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    if not os.environ.get("XPROBE_DEBUG"):
        os.dup2(null, 2)
    os.close(null)
