"""Holds and checks the options that only the agent's Python source understands."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from xprobe.errors import usage_error
from xprobe.regexes import compile_regex
from xprobe.selectors import Selector
from xprobe.selectors.linear_regex import LinearRegex, Unsupported
from xprobe.text import shorten

_LABELS = ("file", "line", "args")


@dataclass(frozen=True, kw_only=True)
class PythonOptions:
    """Says which of the selected Python functions are recorded, and under what names."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    labels: Sequence[str] = ()
    only_profiled: bool = False
    # A launched command gets `profile` and `noprofile` without importing them.
    builtins: bool = False

    @cached_property
    def included(self) -> LinearRegex | None:
        return LinearRegex(self.include) if self.include else None

    @cached_property
    def excluded(self) -> LinearRegex | None:
        return LinearRegex(self.exclude) if self.exclude else None

    def admits(self, name: str, main_name: str | None) -> bool:
        """Says whether `--include` and `--exclude` leave a function in, as the agent will."""
        names = [name]
        if main_name:
            names.append(f"{main_name}:{name.partition(':')[2]}")
        if self.excluded and any(map(self.excluded.is_found, names)):
            return False
        return not self.included or any(map(self.included.is_found, names))

    def check(self, selectors: Sequence[Selector]) -> None:
        """Raises a usage error if an option is malformed, or has no function to apply to."""
        is_given = self.include or self.exclude or self.labels or self.only_profiled
        if is_given and not any(selector.kind == "python" for selector in selectors):
            raise usage_error(
                "--include, --exclude, --label and --only-profiled are for Python functions.",
                "Select some, as with -e 'python:*:*'.",
            )
        for label in self.labels:
            if label not in _LABELS:
                raise usage_error(f"{label!r} is not a label.", f"Use {', '.join(_LABELS)}.")
        _check_regexes("--include", self.include)
        _check_regexes("--exclude", self.exclude)


def _check_regexes(flag: str, patterns: Sequence[str]) -> None:
    """Refuses a pattern that is not valid, or that the target could not match in linear time."""
    for pattern in patterns:
        try:
            compile_regex(pattern)
        except ValueError as error:
            raise usage_error(
                f"{pattern!r} is not a regular expression: {error}.",
                "It is searched for in MODULE:QUALNAME, as in '^json\\.' or ':_private$'.",
            ) from None
    try:
        if patterns:
            LinearRegex(patterns)
    except Unsupported as error:
        raise usage_error(
            f"The regular expression of {flag}, {shorten('|'.join(patterns))!r}, could hold up "
            f"the target: {error}.",
            error.remedy,
        ) from None
