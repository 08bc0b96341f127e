"""Masks the secrets in a capture that has been read, before any export sees it."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from pydantic_core import from_json, to_json

from xprobe.capture.database import fetch_rows, text_literal
from xprobe.capture.masked_values import ValueMasker
from xprobe.capture.store import Capture
from xprobe.events import Header, Model, Notice, ProcessRecord
from xprobe.masking import MASK, MAY_HOLD_SECRET, mask_command, mask_json, mask_text
from xprobe.notices import NoticeCode
from xprobe.selectors import Query

# A field such as `"tokens": 512` holds no secret, and may be on each of millions of events.
_NUMERIC_FIELD = r'"\w+": ?-?[0-9]'
_MASKED_APART = ("command", "where", "values")


def mask_secrets(capture: Capture, query: Query) -> Query:
    """Masks a capture's records and events, but not its files. It warns if it masked anything.

    Returns a query that asks of the masked capture what `query` asks of the original.
    """
    values = ValueMasker(capture.sources, query)
    replacements = {
        "name": _replacements(capture, "name", mask_text, _may_hold_secret("name")),
        "facet": _replacements(capture, "facet", mask_text, _may_hold_secret("facet")),
        "attrs": _attrs_replacements(capture, values),
    }
    records = _RecordMasker(values)
    for source in capture.sources:
        records.masked([source.header, source.footer, *source.descriptions()])
    if any(replacements.values()):
        capture.replace_values(replacements)
    if records.has_masked or any(replacements.values()):
        message = (
            f"What looks like a token, key or password is masked as {MASK}. "
            "`export --keep-secrets` keeps it."
        )
        capture.warnings.append(Notice(code=NoticeCode.SECRETS_MASKED, message=message))
    return values.rewritten_query(query)


class _RecordMasker:
    """Masks every field of a record, so that a field that is added later is masked too."""

    def __init__(self, values: ValueMasker) -> None:
        self._values = values
        self.has_masked = False
        # Stacks repeat the same names many times over.
        self._mask_text = lru_cache(maxsize=100_000)(mask_text)

    def masked(self, value: Any) -> Any:
        """Returns a value with its secrets masked. A model is changed in place."""
        if isinstance(value, str):
            return self._noted(value, self._mask_text(self._values.rewritten(value)))
        if isinstance(value, dict):
            return self._noted(value, mask_json(value))
        if isinstance(value, list):
            return [self.masked(item) for item in value]
        if isinstance(value, Header | ProcessRecord) and (command := value.command):
            if isinstance(command, str):
                value.command = self._noted(command, mask_text(command, is_command=True))
            else:
                value.command = self._noted(command, mask_command(command))
        if isinstance(value, Header) and value.where:
            rewritten = [self._values.rewritten_condition(text) for text in value.where]
            value.where = self._noted(value.where, rewritten)
        if isinstance(value, Header) and value.values:
            # These are expressions. That of a value named `password` is no password.
            value.values = {name: self.masked(text) for name, text in value.values.items()}
        if isinstance(value, Model):
            for name, field in list(vars(value).items()):
                if field and name not in _MASKED_APART and (masked := self.masked(field)) != field:
                    setattr(value, name, masked)
        return value

    def _noted(self, value: Any, masked: Any) -> Any:
        """Returns `masked`, and notes whether it differs from `value`."""
        self.has_masked |= masked != value
        return masked


def _attrs_replacements(capture: Capture, values: ValueMasker) -> dict[str, str]:
    mask = partial(_mask_attrs, values)
    named = [f"contains(attrs, {text_literal(field)})" for field in values.secret_fields]
    condition = " OR ".join([_may_hold_secret("attrs"), *named])
    replacements = _replacements(capture, "attrs", mask, condition)
    if values.spoilt:
        # That pass found the conditions that masking spoils. Every event needs their answers.
        return _replacements(capture, "attrs", mask, "attrs IS NOT NULL")
    return replacements


def _may_hold_secret(column: str) -> str:
    """Returns an SQL condition that picks out the few rows that Python has to look at."""
    text, pattern = f"{column}::VARCHAR", f"$${MAY_HOLD_SECRET}$$"
    without_numbers = f"regexp_replace({text}, $${_NUMERIC_FIELD}$$, '', 'g')"
    is_in_the_rest = f"regexp_matches({without_numbers}, {pattern})"
    return f"if(regexp_matches({text}, {pattern}), {is_in_the_rest}, false)"


def _replacements(
    capture: Capture, column: str, mask: Callable[[str], str], condition: str
) -> dict[str, str]:
    """Maps each value of a column that holds a secret to its masked form, in the file's order."""
    query = (
        f"SELECT {column}::VARCHAR FROM event_rows WHERE {condition} GROUP BY 1 ORDER BY min(line)"
    )
    values = (value for (value,) in fetch_rows(capture.database, query))
    return {value: masked for value in values if (masked := mask(value)) != value}


def _mask_attrs(values: ValueMasker, text: str) -> str:
    try:
        attrs = from_json(text)
    except ValueError:
        # It is nested too deeply to walk through.
        return text if mask_text(text) == text else "{}"
    masked = values.masked(attrs)
    return text if to_json(masked) == to_json(attrs) else to_json(masked).decode()
