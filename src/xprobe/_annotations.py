"""What a program can put in its own code. With no recording, each costs next to nothing.

`--builtins` loads this file by itself into CPython 3.9 and later, so it imports nothing of ours.
"""

from __future__ import annotations

import sys
from contextvars import ContextVar
from time import monotonic_ns
from types import FunctionType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeVar

    Decorated = TypeVar("Decorated")

# The agent reads this: when the innermost block began, whether it hides, and the block around it.
SCOPE: ContextVar[tuple[int, bool, Any] | None] = ContextVar("xprobe", default=None)
# The spans that were begun while recording. One object may be in use on many threads and tasks.
_OPEN: ContextVar[tuple[tuple[span, Any, Any], ...]] = ContextVar("xprobe.span", default=())

_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200
# While it records, the agent has its `begin`, `end` and `mark` here.
_HOOKS = "_xprobe_hooks"
_system = vars(sys)


class _Switch:
    def __init__(self, hides: bool) -> None:
        self._hides = hides

    def __call__(self, function: Decorated | None = None) -> Any:
        """It marks the function's code and does not wrap it, so calls cost what they did."""
        if function is None:
            return self
        inner = _innermost(function)
        code = inner.__code__
        inner.__code__ = code.replace(co_consts=(*code.co_consts, (__name__, self._hides)))
        return function

    def __enter__(self) -> None:
        SCOPE.set((monotonic_ns(), self._hides, SCOPE.get()))

    def __exit__(self, *exception: object) -> None:
        block = SCOPE.get()
        SCOPE.set(block[2] if block else None)


profile = _Switch(hides=False)
noprofile = _Switch(hides=True)


class span:
    """Times a block, or each call of a function, for the selector `span:NAME`."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError('xprobe.span takes a name, as in @xprobe.span("load")')
        self._name = name

    def __enter__(self) -> None:
        if hooks := _system.get(_HOOKS):
            flags = sys._getframe(1).f_code.co_flags
            given = _encoded(self._name), bool(flags & (_GENERATOR | _COROUTINE | _ASYNC_GENERATOR))
            _OPEN.set((*_OPEN.get(), (self, hooks[1], (*given, hooks[0](*given)))))

    def __exit__(self, *exception: object) -> None:
        if not (spans := _OPEN.get()):
            return
        for index in reversed(range(len(spans))):
            owner, end, arguments = spans[index]
            if owner is self:
                end(*arguments)
                _OPEN.set(spans[:index] + spans[index + 1 :])
                return

    def __call__(self, function: Decorated) -> Decorated:
        from functools import wraps

        name, flags = self._name, _innermost(function).__code__.co_flags
        call: Any = function
        if flags & (_GENERATOR | _ASYNC_GENERATOR) or not callable(function):
            raise TypeError(f"xprobe.span cannot wrap {function!r}; use `with` inside it")

        def timed(*arguments: Any, **keywords: Any) -> Any:
            with span(name):
                return call(*arguments, **keywords)

        async def awaited(*arguments: Any, **keywords: Any) -> Any:
            with span(name):
                return await call(*arguments, **keywords)

        wrapper: Any = wraps(call)(awaited if flags & _COROUTINE else timed)
        return wrapper  # type: ignore[no-any-return]


def mark(name: str) -> None:
    """An instant, for the selector `mark:NAME`."""
    if not isinstance(name, str):
        raise TypeError('xprobe.mark takes a name, as in xprobe.mark("ready")')
    if hooks := _system.get(_HOOKS):
        hooks[2](_encoded(name), False)


def _encoded(name: str) -> bytes:
    return name.encode("utf-8", "backslashreplace")


def _innermost(function: Any) -> FunctionType:
    """A wrapper's code is shared by all that it wraps."""
    inner = function
    for _ in range(100):
        attributes = (getattr(inner, each, None) for each in ("__wrapped__", "__func__", "fget"))
        if not (wrapped := next(filter(None, attributes), None)):
            break
        inner = wrapped
    if not isinstance(inner, FunctionType):
        raise TypeError(f"{function!r} is no Python function; put a `with` around its calls")
    return inner
