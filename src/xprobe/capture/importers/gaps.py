"""What an importer has to leave out, or refuse."""

from collections.abc import Sequence

from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.text import counted, listing


def zero_timestamps(count: int) -> list[Notice]:
    message = f"Left out {counted(count, 'record')} with a timestamp of 0, which means unmeasured."
    return [Notice(code="ZERO_TIMESTAMPS", message=message)] if count else []


def not_imported(names: Sequence[str]) -> list[Notice]:
    message = f"The trace also has records that xprobe does not read: {listing(names)}."
    return [Notice(code="NOT_IMPORTED", message=message, names=list(names))] if names else []


def several_joined(label: str, files: str) -> XprobeError:
    return XprobeError(
        Code.INVALID_CAPTURE,
        f"{label} is several {files} joined end to end.",
        ["Give each as a file of its own: they are measured together."],
    )
