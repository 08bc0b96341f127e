"""Masks the values of `--value`, so that keys still pair and conditions still choose the same.

Two secrets never get the same mask: the second is `***#2`. A condition that names a secret, or that
a mask would change the answer to, is tested before the masking. Its answer becomes a value.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from xprobe.capture.source import Source
from xprobe.errors import XprobeError
from xprobe.masking import MASK, is_secret_value, mask_json
from xprobe.selectors import Query
from xprobe.values import Condition, Value, parse_condition
from xprobe.values.limits import CUT

# The keys and indexes that lead to something in an event's `attrs`.
_Path = tuple[int | str, ...]

_ABSENT = object()


class ValueMasker:
    """Masks the values that some sources recorded, and those that a query names."""

    def __init__(self, sources: Sequence[Source], query: Query) -> None:
        headers = [source.header for source in sources if source.header]
        # This gives the path of a value by its name and by its expression.
        self._paths: dict[str, _Path] = {}
        # A value may be known for a secret by any of these.
        self._names: dict[_Path, list[str]] = {}
        for header in headers:
            for name, text in (header.values or {}).items():
                self._define(name, text, _attrs_path(text) or ("values", name))
        for value in query.values_and_keys:
            self._define(value.name, value.text, value.attrs_path or self._path(value.text))
        recorded = _parsed(text for header in headers for text in header.where or ())
        self._conditions = list(dict.fromkeys([*recorded, *query.where]))
        # These are the conditions that masking would spoil.
        self.spoilt = {one for one in self._conditions if self._names_secret(one)}
        self._masks: dict[str, str] = {}
        self._uses: Counter[str] = Counter()

    @property
    def secret_fields(self) -> list[str]:
        """Lists the fields of `attrs` that may hold a secret, whatever they are called."""
        return [
            next(step for step in reversed(path) if isinstance(step, str))
            for path, names in self._names.items()
            if isinstance(path[0], str) and any(is_secret_value(name, "word") for name in names)
        ]

    def masked(self, attrs: Any) -> Any:
        """Returns an event's `attrs` with all its secrets masked."""
        masked = mask_json(attrs)
        values = _at(attrs, ("values",))
        own = [("values", name) for name in values] if isinstance(values, dict) else []
        for path in dict.fromkeys([*own, *self._names]):
            if _at(masked, path) is not _ABSENT:
                names = self._names.get(path) or [str(path[-1])]
                told_apart = self._told_apart(names, _at(attrs, path), _at(masked, path))
                _at(masked, path[:-1])[path[-1]] = told_apart
        for condition in self._conditions:
            path = self._path(condition.name)
            before, after = _at(attrs, path), _at(masked, path)
            if before is _ABSENT:
                continue
            answer = condition.holds(before)
            if after is _ABSENT or condition.holds(after) != answer:
                self.spoilt.add(condition)
            if condition in self.spoilt and isinstance(masked.setdefault("values", {}), dict):
                masked["values"][self._answer_name(condition)] = answer
        return masked

    def rewritten(self, text: str) -> str:
        """Returns a text with each spoilt condition in it replaced by a test of its answer."""
        for condition in sorted(self.spoilt, key=lambda one: -len(one.text)):
            text = text.replace(condition.text, f"{self._answer_name(condition)} == true")
        return text

    def rewritten_condition(self, text: str) -> str:
        is_spoilt = any(condition.text == text.strip() for condition in self.spoilt)
        return self.rewritten(text) if is_spoilt else text

    def rewritten_query(self, query: Query) -> Query:
        texts = (self.rewritten_condition(condition.text) for condition in query.where)
        return replace(query, where=tuple(map(parse_condition, texts)))

    def _define(self, name: str, text: str, path: _Path) -> None:
        self._paths[name] = path
        self._paths.setdefault(text, path)
        self._names.setdefault(path, []).extend((name, text))

    def _path(self, name: str) -> _Path:
        return self._paths.get(name) or _attrs_path(name) or ("values", name)

    def _names_secret(self, condition: Condition) -> bool:
        """Says whether the literal of a condition is itself a secret."""
        literal = condition.literal_text
        names = self._names.get(self._path(condition.name)) or [condition.name]
        if condition.literal is None or isinstance(condition.literal, bool):
            return False
        return any(
            is_secret_value(name, literal) or mask_json(literal, name) != literal for name in names
        )

    def _told_apart(self, names: Sequence[str], value: Any, masked: Any) -> Any:
        """Finishes the masking of a value. Each distinct string keeps a text of its own."""
        if isinstance(value, list):
            return [self._told_apart(names, *both) for both in zip(value, masked, strict=True)]
        if not isinstance(value, str):
            return masked
        if value == CUT:
            return value
        if any(is_secret_value(name, value) for name in names):
            masked = MASK
        if masked != value and value not in self._masks:
            masked = masked.removesuffix(CUT)
            self._uses[masked] += 1
            number = f"#{self._uses[masked]}" if self._uses[masked] > 1 else ""
            self._masks[value] = masked + number + (CUT if value.endswith(CUT) else "")
        return value if masked == value else self._masks[value]

    def _answer_name(self, condition: Condition) -> str:
        name = " ".join(re.findall(r"\w+", condition.name))
        return f"masked condition {self._conditions.index(condition) + 1} on {name}"


def _at(value: Any, path: _Path) -> Any:
    """Returns what a path leads to in a JSON value, or `_ABSENT`."""
    try:
        for step in path:
            if isinstance(value, str):
                return _ABSENT
            value = value[step]
    except (LookupError, TypeError):
        return _ABSENT
    return value


def _attrs_path(text: str) -> _Path | None:
    with suppress(XprobeError):
        return Value.unnamed(text).attrs_path
    return None


def _parsed(texts: Iterable[str]) -> Iterator[Condition]:
    """Yields the conditions that can be parsed. The analysis reports any other."""
    for text in texts:
        with suppress(XprobeError):
            yield parse_condition(text)
