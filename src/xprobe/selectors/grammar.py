"""Parses a selector's text into a `Selector`.

The first word picks a function in `_PARSERS`, which turns the other fields into the arguments of
`Selector`. To add a kind of selector, give it a row there and one in `_FORMS`.
"""

import re
from collections.abc import Callable
from typing import Any

from xprobe.errors import Code, XprobeError
from xprobe.kinds import DEVICE_KINDS
from xprobe.regexes import compile_regex
from xprobe.selectors.fields import Fields, Malformed, split_fields
from xprobe.selectors.matching import Pattern, Selector
from xprobe.text import valid_unicode

# These are keyword arguments of `Selector`.
_Parts = dict[str, Any]

_BOUNDARIES = {"entry": "begin", "return": "end", "exit": "end"}
_ENDS: dict[str, _Parts] = {word: {"boundary": end} for word, end in _BOUNDARIES.items()}
_PLUGIN_KIND = re.compile(r"[A-Za-z_][\w-]*(\.[\w-]+)+")
_FILTER = re.compile(r"(domain|direction|kind|device|stream)=(.*)|name~(.*)", re.DOTALL)
_GPU_APIS = {"api": None, "runtime_api": "runtime", "driver_api": "driver"}


def parse_selector(text: str) -> Selector:
    """Parses one selector, or raises `INVALID_EVENT_SELECTOR` with the form that it should have."""
    text = valid_unicode(text).strip()
    try:
        head, fields = split_fields(text)
        if head in _PARSERS:
            parse = _PARSERS[head]
        elif _PLUGIN_KIND.fullmatch(head):
            parse = _span_of_kind
        else:
            raise Malformed(f"{head!r} is not a kind of selector", head, list(_PARSERS))
        return Selector(text, **parse(head, fields))
    except Malformed as fault:
        head = text.partition(":")[0]
        forms = _FORMS.get(head) or "one of " + ", ".join(f"{kind}:…" for kind in _PARSERS)
        raise XprobeError(
            Code.INVALID_EVENT_SELECTOR,
            f"Cannot read the selector {text!r}: {fault}.",
            [*fault.hints, f"Write {forms}", "`xprobe list --pid PID` prints valid selectors."],
            {"selector": text},
        ) from None


def _named(fields: Fields, *leading: str, boundary: bool = True) -> _Parts:
    """Parses the fields called `leading`, a name that may hold colons, and perhaps a boundary."""
    parts: _Parts = dict(zip(leading, fields, strict=False))
    name = fields[len(leading) :]
    if not name or not all(field.text or field.literal for field in fields):
        raise Malformed("a field is missing")
    if len(name) > 1 and not name[-1].literal and name[-1].text in _BOUNDARIES:
        if not boundary:
            raise Malformed("this event is an instant, with no entry or return")
        parts["boundary"] = _BOUNDARIES[name.pop().text]
    literal = any(field.literal for field in name)
    parts["name"] = Pattern(":".join(field.text for field in name), literal)
    return parts


def _uprobe(head: str, fields: Fields) -> _Parts:
    parts: _Parts = {**_named(fields, "binary"), "kind": "function"}
    name: Pattern = parts["name"]
    if name.literal:
        return parts
    if name.text.startswith("symbol="):
        signature = name.text.removeprefix("symbol=").strip()
        if not signature:
            raise Malformed("symbol= needs a C++ signature")
        return parts | {"signature": signature, "name": Pattern(signature, literal=True)}
    if name.text.startswith("+"):
        if not re.fullmatch(r"\+0[xX][0-9a-fA-F]{1,15}", name.text):
            raise Malformed("a file offset is written in hexadecimal, as in +0x1a20")
        return parts | {"offset": int(name.text[1:], 16)}
    return parts


def _one_of(fields: Fields, choices: dict[str, _Parts]) -> _Parts:
    """Parses a single field that must be one of some fixed words."""
    word = fields[0].text if fields else ""
    if word not in choices:
        raise Malformed(f"{word!r} is not known here", word, list(choices))
    if len(fields) > 1:
        raise Malformed(f"{fields[1].text!r} cannot follow {word!r}")
    return choices[word]


def _with_ends(word: str, **parts: Any) -> dict[str, _Parts]:
    """Returns the choices `WORD`, `WORD_start` and `WORD_end`."""
    ends = {"": None, "_start": "begin", "_end": "end"}
    return {word + suffix: parts | {"boundary": boundary} for suffix, boundary in ends.items()}


def _regex(text: str) -> re.Pattern[str]:
    try:
        return compile_regex(text)
    except ValueError as error:
        raise Malformed(f"name~ needs a regular expression ({error})") from None


def _take_filters(fields: Fields) -> _Parts:
    """Removes filters such as `device=0` from the end of `fields`, and returns them parsed."""
    filters: _Parts = {}
    while len(fields) > 1 and (found := _FILTER.fullmatch(fields[-1].text)):
        field = fields.pop()
        key, value, regex = found.groups()
        if key is None:
            key, value = "name_regex", regex
        elif key == "kind":  # This is another spelling of `direction`.
            key = "direction"
        if key in filters or not value:
            raise Malformed(f"the filter {field.text!r} is repeated or has no value")
        if key == "name_regex":
            filters[key] = _regex(value)
        elif key in ("device", "stream"):
            if not re.fullmatch(r"[0-9]{1,20}", value):
                raise Malformed(f"{key}= needs a whole number")
            filters[key] = int(value)
        else:
            filters[key] = Pattern(value, field.literal) if key == "domain" else value
    return filters


_NVTX = _with_ends("range", kind="nvtx", variant="range") | {
    "mark": {"kind": "nvtx", "variant": "mark"}
}
_GPU = (
    {f"nvtx_{word}": parts for word, parts in _NVTX.items()}
    | {word: parts for kind in DEVICE_KINDS for word, parts in _with_ends(kind, kind=kind).items()}
    | _with_ends("sync", kind="gpu_sync")
)
_PYTHON: dict[str, _Parts] = _with_ends("gc", kind="gc") | {
    "gil": {"kind": "gil"},
    "sample": {"kind": "sample", "variant": "python"},
    "task": {"kind": "task", "name": Pattern("python")},
}
_TORCH: dict[str, _Parts] = {
    role: {"kind": "torch", "variant": role} for role in ("step", "op", "module")
}
_SCHED: dict[str, _Parts] = {
    word: {"kind": "sched", "name": Pattern(word)}
    for word in ("off_cpu", "run_queue", "page_fault")
}


def _nvtx(head: str, fields: Fields) -> _Parts:
    return _take_filters(fields) | _one_of(fields, _NVTX)


def _gpu(head: str, fields: Fields) -> _Parts:
    filters = _take_filters(fields)
    if fields and fields[0].text in _GPU_APIS:
        api = {"kind": "gpu_api", "variant": _GPU_APIS[fields[0].text]}
        return filters | api | _named(fields[1:])
    return filters | _one_of(fields, _GPU)


def _python(head: str, fields: Fields) -> _Parts:
    if len(fields) == 1:
        return _one_of(fields, _PYTHON)
    return _named(fields, "scope") | {"kind": "python"}


def _torch(head: str, fields: Fields) -> _Parts:
    """Parses `torch:ROLE[:NAME][:entry|:exit]`."""
    role, rest = _one_of(fields[:1], _TORCH), fields[1:]
    if len(rest) == 1 and not rest[0].literal and rest[0].text in _BOUNDARIES:
        return role | {"boundary": _BOUNDARIES[rest[0].text]}
    return role | _named(rest) if rest else role


def _request(head: str, fields: Fields) -> _Parts:
    """Parses `KIND:request[:entry|:exit]`. It also takes the requests that overlap."""
    parts = _one_of(fields[:1], {"request": {"kind": head}})
    if len(fields) > 1:
        return parts | _one_of(fields[1:], _ENDS)
    return parts


def _span_of_kind(head: str, fields: Fields) -> _Parts:
    """Parses `KIND:NAME[:entry|:exit]`."""
    return _named(fields) | {"kind": head}


def _instant(*leading: str) -> Callable[[str, Fields], _Parts]:
    """Returns a parser for an instant, whose name follows the fields called `leading`."""
    return lambda head, fields: _named(fields, *leading, boundary=False) | {"kind": head}


_PARSERS: dict[str, Callable[[str, Fields], _Parts]] = {
    "uprobe": _uprobe,
    "usdt": _instant("binary", "scope"),
    "syscall": _span_of_kind,
    "tracepoint": _instant("scope"),
    "sched": lambda _, fields: _one_of(fields, _SCHED),
    "cpu": lambda _, fields: _one_of(fields, {"sample": {"kind": "sample", "variant": "cpu"}}),
    "wait": lambda _, fields: _one_of(fields, {"sample": {"kind": "sample", "variant": "wait"}}),
    "go": lambda _, fields: _one_of(fields, {"task": {"kind": "task", "name": Pattern("go")}}),
    "python": _python,
    "http": _request,
    "net": _request,
    "torch": _torch,
    "nvtx": _nvtx,
    "cuda": _gpu,
    "gpu": _gpu,
    "span": _span_of_kind,
    "mark": _instant(),
}

_GPU_FORMS = (
    "cuda:api:NAME[:entry|:exit], or cuda:kernel, memcpy, memset, sync, page_migration or "
    "page_fault with an optional _start or _end; then :direction=D, :device=N, :stream=N, "
    ":name~REGEX"
)
# An error quotes these as the way to write each kind of selector.
_FORMS = {
    "uprobe": "uprobe:BINARY:SYMBOL[:entry|:return]",
    "usdt": "usdt:BINARY:PROVIDER:NAME",
    "syscall": "syscall:NAME[:entry|:exit]",
    "tracepoint": "tracepoint:CATEGORY:NAME",
    "sched": "sched:off_cpu, sched:run_queue or sched:page_fault",
    "cpu": "cpu:sample",
    "wait": "wait:sample",
    "go": "go:task",
    "python": "python:MODULE:QUALNAME[:entry|:return], or python:gc, gil, task or sample",
    "http": "http:request[:entry|:exit]",
    "net": "net:request[:entry|:exit]",
    "torch": "torch:step, op or module; then [:NAME][:entry|:exit]",
    "nvtx": "nvtx:range, range_start, range_end or mark; then :domain=D, :name~REGEX",
    "cuda": _GPU_FORMS,
    "gpu": _GPU_FORMS,
    "span": "span:NAME[:entry|:exit]",
    "mark": "mark:NAME",
}
