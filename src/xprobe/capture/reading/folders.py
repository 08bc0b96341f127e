"""Expands a folder into the captures in it, such as one for each rank."""

import os
import re
from collections.abc import Sequence

from xprobe.capture.reading.plain_text import unreadable
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.text import listing, valid_unicode

_CAPTURE_SUFFIX = re.compile(r"\.(jsonl?|parquet|sqlite|db|csv)(\.gz|\.zst)?\Z", re.IGNORECASE)


def files_of(paths: Sequence[str], warnings: list[Notice]) -> list[str]:
    """Replaces each folder among `paths` by its captures, and warns of its other files."""
    files: list[str] = []
    for path in paths:
        if path != "-" and os.path.isdir(path):
            files += _captures_in(path, warnings)
        else:
            files.append(path)
    return files


def _captures_in(folder: str, warnings: list[Notice]) -> list[str]:
    label = valid_unicode(folder)
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError as error:
        raise unreadable(label, error) from None
    paths = {name: os.path.join(folder, name) for name in names}
    captures = [
        name for name in names if _CAPTURE_SUFFIX.search(name) and os.path.isfile(paths[name])
    ]
    if not captures:
        raise XprobeError(
            Code.INVALID_CAPTURE,
            f"The directory {label} holds no capture.",
            [
                "Those in a directory end in .jsonl, .json, .parquet, .sqlite, .db or .csv, and "
                "perhaps .gz or .zst. Give others by name."
            ],
        )
    if others := [valid_unicode(name) for name in names if name not in captures]:
        message = f"Passed over {listing(others)} in {label}. To read one, give it by name."
        warnings.append(Notice(code=NoticeCode.FILES_PASSED_OVER, message=message, names=others))
    return [paths[name] for name in captures]
