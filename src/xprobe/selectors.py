"""The selector grammar, as docs/selectors.md gives it."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from xprobe.errors import Code, XprobeError
from xprobe.text import close_names, did_you_mean, valid_unicode

Boundary = Literal["begin", "end"]
# Those that come from inside an interpreter.
PYTHON_KINDS = ("python", "gc", "span", "mark")


@dataclass(frozen=True)
class Pattern:
    """A name with the globs `*` and `?`, or a literal one."""

    text: str
    literal: bool = False

    @property
    def is_glob(self) -> bool:
        return not self.literal and ("*" in self.text or "?" in self.text)

    def matches(self, name: str) -> bool:
        return bool(self._regex.fullmatch(name)) if self.is_glob else name == self.text

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        first, *rest = (re.escape(part).replace(r"\?", ".") for part in self.text.split("*"))
        # Atomic groups keep matching linear, however many stars there are.
        middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
        return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""), re.DOTALL)


ANY = Pattern("*")


@dataclass(frozen=True)
class Selector:
    text: str
    kind: str
    name: Pattern = ANY
    boundary: Boundary | None = None
    # A USDT provider, a tracepoint category or a Python module.
    scope: Pattern | None = None
    binary: Pattern | None = None
    signature: str | None = None
    offset: int | None = None
    # Narrows a kind: runtime or driver API, NVTX range or mark, cpu or python samples.
    variant: str | None = None
    domain: Pattern | None = None
    direction: str | None = None
    device: int | None = None
    stream: int | None = None
    name_regex: re.Pattern[str] | None = None
    # Added by `--explain`: it counts towards no limit, has no minimum duration, and may fail.
    is_context: bool = False

    @property
    def is_instant(self) -> bool:
        return self.kind in ("usdt", "tracepoint", "sample", "mark") or self.variant == "mark"

    @property
    def is_gpu(self) -> bool:
        return self.kind in ("gpu_api", "gpu_sync", *_GPU_WORK)

    def at(self, boundary: Boundary) -> "Selector":
        """This selector, at `boundary` unless it names one itself."""
        return self if self.boundary or self.is_instant else replace(self, boundary=boundary)

    def takes_name(self, name: str) -> bool:
        if self.name_regex and not self.name_regex.search(name):
            return False
        if self.scope is None:
            return self.name.matches(name)
        if self.kind == "python" and (plain := without_label(name)) != name:
            return self._takes_scoped(name) or self._takes_scoped(plain)
        return self._takes_scoped(name)

    def takes_function(self, name: str, main_name: str | None) -> bool:
        """A Python function in `__main__` also goes by that module's other name."""
        other = f"{main_name}:{name.partition(':')[2]}"
        return self.takes_name(name) or bool(main_name and self.takes_name(other))

    def _takes_scoped(self, name: str) -> bool:
        """A name may carry its scope: `module:qualname`, `category:name`."""
        assert self.scope
        scope, colon, rest = name.partition(":")
        scoped = bool(colon) and self.scope.matches(scope) and self.name.matches(rest)
        return scoped or (not colon and self.name.matches(name))

    def takes_phase(self, phase: str) -> bool:
        if phase == "instant":
            return self.variant != "range"
        return self.variant != "mark" and self.boundary in (None, phase)


@dataclass(frozen=True)
class Query:
    """The `<what>` of a command: any number of `-e`, or a `--from` and a `--to`."""

    spans: tuple[Selector, ...] = ()
    pair: tuple[Selector, Selector] | None = None

    @classmethod
    def between(cls, start: str, end: str) -> "Query":
        return cls(pair=(parse_selector(start).at("begin"), parse_selector(end).at("end")))

    @property
    def selectors(self) -> tuple[Selector, ...]:
        return self.pair or self.spans


def without_label(name: str) -> str:
    """A Python function's `MODULE:QUALNAME`, less what `--label` added."""
    module, colon, rest = name.partition(":")
    return module + colon + rest.partition("(")[0].rstrip() if colon else name


def quote(name: str) -> str:
    """`name` as a selector field that means exactly that name."""
    plain = name and not re.search(r'[*?"]|(?<!:):(?!:)|^:|:$|^\+|^symbol=|^\s|\s$', name)
    return name if plain else '"' + re.sub(r'(["\\])', r"\\\1", name) + '"'


def parse_selector(text: str) -> Selector:
    text = valid_unicode(text).strip()
    try:
        head, fields = _split(text)
        parse = _PARSERS.get(head) or (_span_of_kind if _PLUGIN_KIND.fullmatch(head) else None)
        if parse is None:
            raise _Malformed(f"{head!r} is not a kind of selector", head, list(_PARSERS))
        return Selector(text, **parse(head, fields))
    except _Malformed as fault:
        head = text.partition(":")[0]
        forms = _FORMS.get(head) or "one of " + ", ".join(f"{kind}:…" for kind in _PARSERS)
        raise XprobeError(
            Code.INVALID_EVENT_SELECTOR,
            f"Cannot read the selector {text!r}: {fault}.",
            [*fault.hints, f"Write {forms}", "`xprobe list --pid PID` prints valid selectors."],
            {"selector": text},
        ) from None


class _Malformed(Exception):
    def __init__(self, reason: str, word: str = "", choices: list[str] | None = None) -> None:
        super().__init__(reason)
        self.hints = did_you_mean(close_names(word, choices)) if word and choices else []


_Fields = list[Pattern]
_Parts = dict[str, Any]

_BOUNDARIES = {"entry": "begin", "return": "end", "exit": "end"}
_PLUGIN_KIND = re.compile(r"[A-Za-z_][\w-]*(\.[\w-]+)+")
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"(?=:|\Z)', re.DOTALL)
_SEPARATOR = re.compile(r"(?<!:):(?!:)")
_FILTER = re.compile(r"(domain|direction|kind|device|stream)=(.*)|name~(.*)", re.DOTALL)
_GPU_WORK = ("kernel", "memcpy", "memset", "page_migration", "page_fault")
_GPU_APIS = {"api": None, "runtime_api": "runtime", "driver_api": "driver"}


def _split(text: str) -> tuple[str, _Fields]:
    head, _, rest = text.partition(":")
    takes_filters = head in ("nvtx", "cuda", "gpu")
    fields: _Fields = []
    while rest:
        key = "domain=" if takes_filters and rest.startswith('domain="') else ""
        if rest.startswith('"', len(key)):
            quoted = _QUOTED.match(rest, len(key))
            if not quoted:
                raise _Malformed("a field that starts with a double quote must end with one")
            fields.append(Pattern(key + re.sub(r'\\(["\\])', r"\1", quoted[1]), literal=True))
            end = quoted.end()
        else:
            last = takes_filters and rest.startswith("name~")
            separator = None if last else _SEPARATOR.search(rest)
            end = separator.start() if separator else len(rest)
            fields.append(Pattern(rest[:end]))
        if rest[end:] == ":":
            raise _Malformed("it ends in a colon")
        rest = rest[end + 1 :]
    return head, fields


def _named(fields: _Fields, *leading: str, boundary: bool = True) -> _Parts:
    """The fields called `leading`, then a name that may hold colons, then perhaps a boundary."""
    parts: _Parts = dict(zip(leading, fields, strict=False))
    name = fields[len(leading) :]
    if not name or not all(field.text or field.literal for field in fields):
        raise _Malformed("a field is missing")
    if len(name) > 1 and not name[-1].literal and name[-1].text in _BOUNDARIES:
        if not boundary:
            raise _Malformed("this event is an instant, with no entry or return")
        parts["boundary"] = _BOUNDARIES[name.pop().text]
    literal = any(field.literal for field in name)
    parts["name"] = Pattern(":".join(field.text for field in name), literal)
    return parts


def _uprobe(head: str, fields: _Fields) -> _Parts:
    parts: _Parts = {**_named(fields, "binary"), "kind": "function"}
    name: Pattern = parts["name"]
    if name.literal:
        return parts
    if name.text.startswith("symbol="):
        signature = name.text.removeprefix("symbol=").strip()
        if not signature:
            raise _Malformed("symbol= needs a C++ signature")
        return parts | {"signature": signature, "name": Pattern(signature, literal=True)}
    if name.text.startswith("+"):
        if not re.fullmatch(r"\+0[xX][0-9a-fA-F]{1,15}", name.text):
            raise _Malformed("a file offset is written in hexadecimal, as in +0x1a20")
        return parts | {"offset": int(name.text[1:], 16)}
    return parts


def _one_of(fields: _Fields, choices: dict[str, _Parts]) -> _Parts:
    word = fields[0].text if fields else ""
    if word not in choices:
        raise _Malformed(f"{word!r} is not known here", word, list(choices))
    if len(fields) > 1:
        raise _Malformed(f"{fields[1].text!r} cannot follow {word!r}")
    return choices[word]


def _with_ends(word: str, **parts: Any) -> dict[str, _Parts]:
    ends = {"": None, "_start": "begin", "_end": "end"}
    return {word + suffix: parts | {"boundary": boundary} for suffix, boundary in ends.items()}


def _regex(text: str) -> re.Pattern[str]:
    try:
        # Python warns of what a later release may read otherwise, such as `[[`.
        with warnings.catch_warnings(action="ignore"):
            return re.compile(text)
    except (re.error, RecursionError, OverflowError, ValueError) as error:
        raise _Malformed(f"name~ needs a regular expression ({error})") from None


def _take_filters(fields: _Fields) -> _Parts:
    filters: _Parts = {}
    while len(fields) > 1 and (found := _FILTER.fullmatch(fields[-1].text)):
        field = fields.pop()
        key = {None: "name_regex", "kind": "direction"}.get(found[1], found[1])
        value = found[2] if found[1] else found[3]
        if key in filters or not value:
            raise _Malformed(f"the filter {field.text!r} is repeated or has no value")
        if key == "name_regex":
            filters[key] = _regex(value)
        elif key in ("device", "stream"):
            if not re.fullmatch(r"[0-9]{1,20}", value):
                raise _Malformed(f"{key}= needs a whole number")
            filters[key] = int(value)
        else:
            filters[key] = Pattern(value, field.literal) if key == "domain" else value
    return filters


_NVTX = _with_ends("range", kind="nvtx", variant="range") | {
    "mark": {"kind": "nvtx", "variant": "mark"}
}
_GPU = (
    {f"nvtx_{word}": parts for word, parts in _NVTX.items()}
    | {word: parts for kind in _GPU_WORK for word, parts in _with_ends(kind, kind=kind).items()}
    | _with_ends("sync", kind="gpu_sync")
)
_PYTHON = _with_ends("gc", kind="gc") | {
    "gil": {"kind": "gil"},
    "sample": {"kind": "sample", "variant": "python"},
}
_SCHED: dict[str, _Parts] = {
    word: {"kind": "sched", "name": Pattern(word)}
    for word in ("off_cpu", "run_queue", "page_fault")
}


def _nvtx(head: str, fields: _Fields) -> _Parts:
    return _take_filters(fields) | _one_of(fields, _NVTX)


def _gpu(head: str, fields: _Fields) -> _Parts:
    filters = _take_filters(fields)
    if fields and fields[0].text in _GPU_APIS:
        api = {"kind": "gpu_api", "variant": _GPU_APIS[fields[0].text]}
        return filters | api | _named(fields[1:])
    return filters | _one_of(fields, _GPU)


def _python(head: str, fields: _Fields) -> _Parts:
    if len(fields) == 1:
        return _one_of(fields, _PYTHON)
    return _named(fields, "scope") | {"kind": "python"}


def _span_of_kind(head: str, fields: _Fields) -> _Parts:
    return _named(fields) | {"kind": head}


def _instant(*leading: str) -> Callable[[str, _Fields], _Parts]:
    return lambda head, fields: _named(fields, *leading, boundary=False) | {"kind": head}


_PARSERS: dict[str, Callable[[str, _Fields], _Parts]] = {
    "uprobe": _uprobe,
    "usdt": _instant("binary", "scope"),
    "syscall": _span_of_kind,
    "tracepoint": _instant("scope"),
    "sched": lambda _, fields: _one_of(fields, _SCHED),
    "cpu": lambda _, fields: _one_of(fields, {"sample": {"kind": "sample", "variant": "cpu"}}),
    "python": _python,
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
_FORMS = {
    "uprobe": "uprobe:BINARY:SYMBOL[:entry|:return]",
    "usdt": "usdt:BINARY:PROVIDER:NAME",
    "syscall": "syscall:NAME[:entry|:exit]",
    "tracepoint": "tracepoint:CATEGORY:NAME",
    "sched": "sched:off_cpu, sched:run_queue or sched:page_fault",
    "cpu": "cpu:sample",
    "python": "python:MODULE:QUALNAME[:entry|:return], python:gc, python:gil or python:sample",
    "nvtx": "nvtx:range, range_start, range_end or mark; then :domain=D, :name~REGEX",
    "cuda": _GPU_FORMS,
    "gpu": _GPU_FORMS,
    "span": "span:NAME[:entry|:exit]",
    "mark": "mark:NAME",
}
