"""Turns Ctrl-C, SIGTERM and SIGHUP into a request to end a recording in good order."""

import signal
import time
from types import FrameType
from typing import Any, Self

# `timeout` and process managers send one signal twice, to the process and to its group.
_SAME_REQUEST_S = 2.0


class StopSignals:
    """Notes the first signal in `received`, for the length of a `with` block.

    A later signal does interrupt, because xprobe may be stuck writing to a pipe.
    """

    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self._received_at = 0.0
        self._before: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        numbers = [signal.SIGINT, signal.SIGTERM]
        # Under nohup, SIGHUP stays ignored.
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            numbers.append(signal.SIGHUP)
        self._before = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received, self._received_at = signal.Signals(number), time.monotonic()
        elif time.monotonic() - self._received_at > _SAME_REQUEST_S:
            raise KeyboardInterrupt
