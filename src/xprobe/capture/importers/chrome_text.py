"""Gets the events out of a Chrome trace: quickly if it is valid JSON, and carefully if not.

They come out one a line, which DuckDB reads on several threads, unlike an array.
"""

import json
import mmap
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from xprobe.capture.jsonl import OnBadLine
from xprobe.capture.plain_text import PlainFile
from xprobe.capture.records import LONGEST_LINE, BadLine
from xprobe.text import valid_throughout

_BATCH = 10_000
# Valid JSON has no NUL, and has line breaks only between its tokens.
_ONE_A_LINE = bytes.maketrans(b"\0\n\r", b"\n  ")
_KEPT = ("baseTimeNanoseconds", "distributedInfo", "xprobe")
_ARRAY_START = re.compile(r'\A\s*\[|"traceEvents"\s*:\s*\[')
_BETWEEN = re.compile(r"[\s,]*")
_NEXT_EVENT = re.compile(
    r'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|pid|tid|ts|args)"\s*:)|\}\s*(?=\]\s*[,}]?\s*(?:"\w+"\s*:|\Z))'
)
# PyTorch has written names without escaping them. The next key shows where one really ends.
_RAW_NAME = re.compile(
    r'("name"\s*:\s*")(.*?)("\s*(?:,\s*"(?:ph|cat|pid|tid|ts|dur|args|id|s)"\s*:|\}\s*\}?\s*$))',
    re.S,
)
_NUMBER = re.compile(r"\s*-?[0-9]{1,17}(\.[0-9]*)?([eE][-+]?[0-9]{1,3})?\s*")


class _Document(msgspec.Struct):
    traceEvents: list[msgspec.Raw]
    baseTimeNanoseconds: Any = None
    distributedInfo: Any = None
    xprobe: Any = None


@dataclass
class TraceText:
    """`metadata` and the counts are filled in as the lines are read."""

    metadata: dict[str, Any] = field(default_factory=dict)
    is_cut_short: bool = False
    repaired: int = 0

    def valid_lines(self, file: PlainFile) -> Iterator[bytes]:
        """The events as they stand, one a line. Raises ValueError unless the file is valid JSON."""
        data = mmap.mmap(file.fd, 0, prot=mmap.PROT_READ)
        if re.match(rb"\s*\[", data):
            events = msgspec.json.decode(data, type=list[msgspec.Raw])
        else:
            document = msgspec.json.decode(data, type=_Document)
            self.metadata = {key: getattr(document, key) for key in _KEPT}
            events = document.traceEvents
        for at in range(0, len(events), _BATCH):
            yield b"\0".join([*events[at : at + _BATCH], b""]).translate(_ONE_A_LINE)

    def salvaged_lines(self, file: PlainFile, on_bad_line: OnBadLine | None) -> Iterator[bytes]:
        """Takes a trailing comma, a missing end, bad UTF-8 and unescaped names in its stride."""
        text = b"".join(file.chunks()).decode(errors="surrogateescape")
        opening = _ARRAY_START.search(text)
        if not opening:
            raise ValueError("traceEvents is not an array")
        at, events = opening.end(), [b"{}\n"]
        while (at := _skip(text, at)) < len(text) and text[at] != "]":
            start = at
            try:
                event, at = self._event_at(text, at)
                events.append(_encoded(_checked(event)) + b"\n")
            except _Unfinished:
                self.is_cut_short, at = True, len(text)
            except BadLine as fault:
                error = fault.error(file.label, text.count("\n", 0, start) + 1)
                if on_bad_line is None:
                    raise error from None
                on_bad_line(error)
                if at == start:
                    following = _NEXT_EVENT.search(text, start)
                    at = following.end() if following else len(text)
            if len(events) > _BATCH:
                yield b"".join(events)
                events = []
        # A bare array may rightly lack its end; an object may not.
        self.is_cut_short |= at == len(text) and opening[0].startswith('"')
        self._find_metadata(text[: opening.start()] + text[at:])
        yield b"".join(events)

    def _event_at(self, text: str, at: int) -> tuple[Any, int]:
        try:
            return _DECODER.raw_decode(text, at)
        except RecursionError:
            raise BadLine("it is nested too deeply") from None
        except ValueError as error:
            reason = getattr(error, "msg", str(error))
        following = _NEXT_EVENT.search(text, at, at + LONGEST_LINE)
        if not following and len(text) - at < LONGEST_LINE:
            raise _Unfinished
        end = following.start() + 1 if following else at
        try:
            raw = text[at:end]
            event = _DECODER.decode(
                _RAW_NAME.sub(lambda m: m[1] + json.dumps(m[2])[1:-1] + m[3], raw, 1)
            )
        except ValueError:
            raise BadLine(f"it is not JSON ({reason})") from None
        self.repaired += 1
        return event, end

    def _find_metadata(self, text: str) -> None:
        for key in _KEPT:
            if found := re.search(rf'"{key}"\s*:\s*', text):
                try:
                    self.metadata[key] = json.JSONDecoder().raw_decode(text, found.end())[0]
                except ValueError:
                    self.is_cut_short = True


class _Unfinished(Exception):
    pass


# A number keeps its digits: through a float, a timestamp would be off by hundreds of nanoseconds.
_DECODER = json.JSONDecoder(parse_float=msgspec.Raw, parse_constant=str, strict=False)


def _skip(text: str, at: int) -> int:
    found = _BETWEEN.match(text, at)
    return found.end() if found else at


def _checked(event: Any) -> dict[str, Any]:
    if not isinstance(event, dict):
        raise BadLine("an event is not a JSON object")
    for key in ("ts", "dur"):
        value = event.get(key)
        digits = bytes(value).decode() if isinstance(value, msgspec.Raw) else str(value)
        if value is not None and not _NUMBER.fullmatch(digits):
            raise BadLine(f"the field {key} is not a number of microseconds", key)
    if event.get("ts") is None and event.get("ph") in ("X", "B", "E", "b", "e", "i", "I"):
        raise BadLine("the field ts is missing", "ts")
    return event


def _encoded(event: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(event)
    except UnicodeEncodeError:
        return msgspec.json.encode(valid_throughout(event))
