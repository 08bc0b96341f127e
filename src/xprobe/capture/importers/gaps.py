"""What an importer has to leave out, or refuse."""

from collections.abc import Sequence

from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.text import counted, listing

_LONGEST_QUIET_START_NS = 60 * 10**9


def starts_far_from_zero(first_ns: int | None, last_ns: int | None) -> bool:
    """Whether a time of 0 cannot be real, given the first and last of a trace's other times.

    Many traces count from their own start, and so rightly have events at 0.
    """
    if first_ns is None or last_ns is None:
        return False
    return first_ns > max(last_ns - first_ns, _LONGEST_QUIET_START_NS)


def zero_timestamps(count: int) -> list[Notice]:
    message = f"Left out {counted(count, 'record')} with a timestamp of 0, which means unmeasured."
    return [Notice(code=NoticeCode.ZERO_TIMESTAMPS, message=message)] if count else []


def not_imported(names: Sequence[str]) -> list[Notice]:
    message = f"The trace also has records that xprobe does not read: {listing(names)}."
    return (
        [Notice(code=NoticeCode.NOT_IMPORTED, message=message, names=list(names))] if names else []
    )


def several_joined(label: str, files: str) -> XprobeError:
    return XprobeError(
        Code.INVALID_CAPTURE,
        f"{label} is several {files} joined end to end.",
        ["Give each as a file of its own: they are measured together."],
    )
