"""Parses and formats durations and sizes, as people write and read them."""

import re
from decimal import Decimal

from xprobe.errors import usage_error

_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "µs": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_LONGEST_SLIVER_NS = 100_000_000
_BYTES = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}
_NUMBER = r"\s*+((?>[0-9]+\.?[0-9]*|\.[0-9]+))\s*+"


def parse_duration(text: str) -> int:
    """Returns the nanoseconds in text such as `250ms`. A bare number is seconds."""
    found = re.fullmatch(_NUMBER + r"(\S*)\s*", text)
    if found and found[2] in _NANOSECONDS:
        nanoseconds = int(Decimal(found[1]) * _NANOSECONDS[found[2]])
        if nanoseconds < 2**62:
            return nanoseconds
    raise usage_error(
        f"{text!r} is not a duration.",
        "Write a number and one of ns, us, ms, s, m, h: for example 250ms.",
    )


def parse_size(text: str) -> int:
    """Returns the bytes in text such as `128M`. The units are powers of 1,024."""
    found = re.fullmatch(_NUMBER + r"([kmg]?)(?:i?b)?\s*", text.lower())
    if not found:
        raise usage_error(f"{text!r} is not a size.", "Write a number and K, M or G: 128M.")
    return int(Decimal(found[1]) * _BYTES[found[2]])


def format_duration(nanoseconds: float) -> str:
    """Formats a duration with three significant digits, in the unit that fits."""
    size = abs(nanoseconds)
    if size < 999.5:
        return f"{nanoseconds:.0f} ns"
    if size < 999.5e3:
        unit = "µs"
    elif size < 999.5e6:
        unit = "ms"
    else:
        unit = "s"
    value = nanoseconds / _NANOSECONDS[unit]
    if abs(value) < 9.995:
        return f"{value:.2f} {unit}"
    if abs(value) < 99.95:
        return f"{value:.1f} {unit}"
    return f"{value:.0f} {unit}"


def format_size(size: float) -> str:
    """Formats a number of bytes in powers of 1,000, as bandwidths are quoted."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.2f} TB"


def count_intervals(duration_ns: int, interval_ns: int) -> int:
    """Returns how many intervals cover a duration.

    A recording ends a little after its `--duration`, so a sliver at the end joins the last one.
    """
    whole, rest_ns = divmod(duration_ns, interval_ns)
    is_sliver = rest_ns <= min(interval_ns // 2, _LONGEST_SLIVER_NS)
    return max(whole if is_sliver else whole + 1, 1)
