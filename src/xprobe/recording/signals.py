"""Ctrl-C and SIGTERM ask a recording to stop; they do not cut it off."""

import signal
import time
from types import FrameType
from typing import Any, Self

# `timeout` and process managers send one signal twice, to the process and to its group.
_SAME_REQUEST_S = 2.0


class StopSignals:
    """A later second signal does interrupt: xprobe may be stuck writing to a pipe."""

    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self._received_at = 0.0
        self._before: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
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
