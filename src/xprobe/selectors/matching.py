"""A selector that has been read, and the events that it takes."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from xprobe.selectors.regexes import is_found

Boundary = Literal["begin", "end"]
# Those that come from inside an interpreter.
PYTHON_KINDS = ("python", "gc", "span", "mark")
GPU_WORK = ("kernel", "memcpy", "memset", "page_migration", "page_fault")
# What PyTorch's `emit_nvtx` adds to an operator's name to number it. Its `sizes` are kept.
_OPERATOR_IDS = re.compile(r", (?:(?:stashed )?seq|op_id) = -?\d+|, input_op_ids = \[[^][]*\]")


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
        return self.kind in ("gpu_api", "gpu_sync", *GPU_WORK)

    @property
    def is_gpu_work(self) -> bool:
        """Whether it selects what an API call launches."""
        return self.kind in ("kernel", "memcpy", "memset")

    @property
    def is_host_span(self) -> bool:
        """Whether it selects spans of a thread in which GPU work could be launched."""
        return not (self.is_instant or self.is_gpu or self.kind in ("sched", "gil"))

    @property
    def has_filters(self) -> bool:
        filters = self.name_regex, self.domain, self.direction, self.device, self.stream
        return self.name != ANY or any(each is not None for each in filters)

    def at(self, boundary: Boundary) -> "Selector":
        """This selector, at `boundary` unless it names one itself."""
        return self if self.boundary or self.is_instant else replace(self, boundary=boundary)

    def takes_name(self, name: str) -> bool:
        """A PyTorch operator also goes by its name without its numbers."""
        if self._takes_as_written(name):
            return True
        operator = without_operator_ids(name)
        return operator != name and self._takes_as_written(operator)

    def _takes_as_written(self, name: str) -> bool:
        if self.name_regex and not is_found(self.name_regex, name):
            return False
        if self.scope is None:
            return self.name.matches(name)
        if self.kind == "python" and (plain := _without_label(name)) != name:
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


def without_operator_ids(name: str) -> str:
    return _OPERATOR_IDS.sub("", name)


def _without_label(name: str) -> str:
    """A Python function's `MODULE:QUALNAME`, less what `--label` added."""
    module, colon, rest = name.partition(":")
    return module + colon + rest.partition("(")[0].rstrip() if colon else name
