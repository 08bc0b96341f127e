"""Reads the host's CLOCK_MONOTONIC, on which every event is stamped."""

import time
from functools import cache

from xprobe.events import ClockPair
from xprobe.target.linux import monotonic_offset_ns

_offset_ns = cache(monotonic_offset_ns)


def host_monotonic_ns() -> int:
    """Returns the time on the host's clock, even if xprobe runs in a time namespace."""
    return time.monotonic_ns() - _offset_ns()


def clock_pair() -> ClockPair:
    """Reads the monotonic clock and the wall clock at the same instant, as nearly as it can."""
    before, realtime, after = host_monotonic_ns(), time.time_ns(), host_monotonic_ns()
    return ClockPair(monotonic_ns=(before + after) // 2, realtime_ns=realtime)
