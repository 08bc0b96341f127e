"""Records that an importer has to leave out."""

from xprobe.events import Notice
from xprobe.text import counted


def zero_timestamps(count: int) -> list[Notice]:
    message = (
        f"Left out {counted(count, 'GPU record')} with a timestamp of 0, which means unmeasured."
    )
    return [Notice(code="ZERO_TIMESTAMPS", message=message)] if count else []
