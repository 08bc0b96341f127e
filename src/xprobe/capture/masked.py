"""Masks the secrets in a capture that has been read, before any export sees it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from pydantic_core import from_json, to_json

from xprobe.capture.database import fetch_rows
from xprobe.capture.store import Capture
from xprobe.events import Header, Model, Notice, ProcessRecord
from xprobe.masking import MASK, MAY_HOLD_SECRET, mask_command, mask_json, mask_text
from xprobe.notices import NoticeCode

# A field such as `"tokens": 512` holds no secret, and may be on each of millions of events.
_NUMERIC_FIELD = r'"\w+": ?-?[0-9]'


def mask_secrets(capture: Capture) -> None:
    """Masks a capture's records and events, but not its files. It warns if it masked anything."""
    records = _RecordMasker()
    for source in capture.sources:
        records.masked([source.header, source.footer, *source.descriptions()])
    replacements = {
        "name": _replacements(capture, "name", mask_text),
        "facet": _replacements(capture, "facet", mask_text),
        "attrs": _replacements(capture, "attrs", _mask_attrs),
    }
    if any(replacements.values()):
        capture.replace_values(replacements)
    if records.has_masked or any(replacements.values()):
        message = (
            f"What looks like a token, key or password is masked as {MASK}. "
            "`export --keep-secrets` keeps it."
        )
        capture.warnings.append(Notice(code=NoticeCode.SECRETS_MASKED, message=message))


class _RecordMasker:
    """Masks every field of a record, so that a field that is added later is masked too."""

    def __init__(self) -> None:
        self.has_masked = False
        # Stacks repeat the same names many times over.
        self._mask_text = lru_cache(maxsize=100_000)(mask_text)

    def masked(self, value: Any) -> Any:
        """Returns a value with its secrets masked. A model is changed in place."""
        if isinstance(value, str):
            return self._noted(value, self._mask_text(value))
        if isinstance(value, dict):
            return self._noted(value, mask_json(value))
        if isinstance(value, list):
            return [self.masked(item) for item in value]
        if isinstance(value, Header | ProcessRecord) and (command := value.command):
            if isinstance(command, str):
                value.command = self._noted(command, mask_text(command, is_command=True))
            else:
                value.command = self._noted(command, mask_command(command))
        if isinstance(value, Model):
            for name, field in list(vars(value).items()):
                if field and name != "command" and (masked := self.masked(field)) != field:
                    setattr(value, name, masked)
        return value

    def _noted(self, value: Any, masked: Any) -> Any:
        """Returns `masked`, and notes whether it differs from `value`."""
        self.has_masked |= masked != value
        return masked


def _replacements(capture: Capture, column: str, mask: Callable[[str], str]) -> dict[str, str]:
    """Maps each value of a column that holds a secret to its masked form.

    DuckDB picks out the few distinct values that Python has to look at.
    """
    text, pattern = f"{column}::VARCHAR", f"$${MAY_HOLD_SECRET}$$"
    without_numbers = f"regexp_replace({text}, $${_NUMERIC_FIELD}$$, '', 'g')"
    query = (
        f"SELECT DISTINCT {text} FROM event_rows WHERE if(regexp_matches({text}, {pattern}), "
        f"regexp_matches({without_numbers}, {pattern}), false)"
    )
    values = (value for (value,) in fetch_rows(capture.database, query))
    return {value: masked for value in values if (masked := mask(value)) != value}


def _mask_attrs(text: str) -> str:
    try:
        attrs = from_json(text)
    except ValueError:
        # It is nested too deeply to walk through.
        return text if mask_text(text) == text else "{}"
    masked = mask_json(attrs)
    return text if to_json(masked) == to_json(attrs) else to_json(masked).decode()
