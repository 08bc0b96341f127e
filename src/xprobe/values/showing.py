"""Words values for people, so that values of different types never look alike."""

import json
from collections.abc import Mapping
from typing import Any

from xprobe.text import printable, shorten

# This stands for the values that got no row of their own. No value is shown like it.
REST = "(the rest)"
_LONGEST_NAME = 40


def show_value(value: Any, width: int) -> str:
    """Returns a value in at most `width` characters, on one line and without control characters.

    A string has quotes only where it would otherwise look like something else, as "null" would.
    """
    if not isinstance(value, str) or not _is_plainly_text(value):
        value = json.dumps(value, ensure_ascii=False)
    return shorten(printable(value[: width + 1]), width)


def show_values(values: Mapping[str, Any], width: int) -> str:
    """Returns values as `NAME=VALUE, …`, with each value in at most `width` characters."""
    return ", ".join(
        f"{shorten(printable(name), _LONGEST_NAME)}={show_value(value, width)}"
        for name, value in values.items()
    )


def _is_plainly_text(text: str) -> bool:
    if not text or text != text.strip() or text[0] in '"([{':
        return False
    try:
        json.loads(text)
    except ValueError:
        return True
    return False
