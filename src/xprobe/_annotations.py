"""Defines `span`, `mark`, `profile` and `noprofile`, which a program puts in its own code.

With no recording, each costs next to nothing.

`--builtins` loads this file by itself into CPython 3.9 and later, so it imports nothing of ours.
Code that torch.compile has compiled leaves them all out, as it does `record_function`.
"""

from __future__ import annotations

import sys
from contextvars import ContextVar
from time import monotonic_ns
from types import FunctionType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Decorated = TypeVar("Decorated")

# This describes the innermost `profile` or `noprofile` block, for the agent to read: when it began,
# whether it hides calls, and the block around it.
SCOPE: ContextVar[tuple[int, bool, Any] | None] = ContextVar("xprobe", default=None)
# These are the open spans that began while recording, each with its end hook and that hook's
# arguments. They are kept here since one span object may be in use on many threads and tasks.
_OPEN: ContextVar[tuple[tuple[_Span, Any, Any], ...]] = ContextVar("xprobe.span", default=())

# These are bits of a code object's `co_flags`.
_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200
# While it records, the agent keeps a tuple of its `begin`, `end` and `mark` in `sys` by this name.
_HOOKS = "_xprobe_hooks"
_system = vars(sys)


class _IgnoredByCompiler(type):
    """Makes torch.compile treat the context managers of this metaclass as `nullcontext`.

    The compiler cannot enter a context manager that was made outside the code it traces, unless the
    class is in its table of types. It hashes the class to look there, so that is when the class is
    added. This needs no import of torch and no import hook, and works in either order of imports.
    """

    _is_registering = False

    def __hash__(cls) -> int:
        builder = sys.modules.get("torch._dynamo.variables.builder")
        if builder and not cls._is_registering:
            cls._is_registering = True
            try:
                _register(cls, builder)
            except Exception:  # With a PyTorch that has no such table, the graph breaks.
                pass
            finally:
                cls._is_registering = False
        return type.__hash__(cls)


def _register(manager: type, builder: Any) -> None:
    """Adds a context manager's class to the compiler's table of types."""
    table = builder.VariableBuilder._type_dispatch()
    if manager in table:
        return

    class IgnoredAnnotation(builder.NullContextVariable):  # type: ignore[misc]
        def call_function(self, tracer: Any, arguments: Any, keywords: Any) -> Any:
            """Returns the function that is being decorated or, for `profile()`, the annotation."""
            return next(iter([*arguments, *keywords.values()]), self)

    def wrap(variables: Any, value: object) -> Any:
        variables.install_guards(builder.GuardBuilder.TYPE_MATCH)
        return IgnoredAnnotation(source=variables.source)

    table[manager] = wrap


def _compiled_as(stand_in: Any) -> Callable[[Decorated], Decorated]:
    """Returns a decorator that has torch.compile trace `stand_in` in place of a function."""

    def decorate(function: Decorated) -> Decorated:
        vars(function)["_torchdynamo_inline"] = stand_in
        return function

    return decorate


def _no_span(name: str) -> Any:
    from contextlib import nullcontext

    return nullcontext()


def _no_mark(name: str) -> None:
    pass


class _Switch(metaclass=_IgnoredByCompiler):
    """Implements `profile` and `noprofile`, each as a decorator and as a context manager."""

    def __init__(self, hides: bool) -> None:
        self._hides = hides

    def __call__(self, function: Decorated | None = None) -> Any:
        """Marks a function's code for the agent. With no wrapper, calls cost what they did."""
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


class _Span(metaclass=_IgnoredByCompiler):
    """Implements `span`, as a decorator and as a context manager."""

    __slots__ = ("name",)
    name: str

    def __enter__(self) -> None:
        if hooks := _system.get(_HOOKS):
            begin, end = hooks[0], hooks[1]
            name = _encoded(self.name)
            flags = sys._getframe(1).f_code.co_flags
            can_suspend = bool(flags & (_GENERATOR | _COROUTINE | _ASYNC_GENERATOR))
            begun = begin(name, can_suspend)
            _OPEN.set((*_OPEN.get(), (self, end, (name, can_suspend, begun))))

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

        name, code = self.name, _innermost(function).__code__
        call: Any = function
        if code.co_flags & (_GENERATOR | _ASYNC_GENERATOR) or not callable(function):
            raise TypeError(f"xprobe.span cannot wrap {function!r}; use `with` inside it")

        def timed(*arguments: Any, **keywords: Any) -> Any:
            with span(name):
                return call(*arguments, **keywords)

        async def awaited(*arguments: Any, **keywords: Any) -> Any:
            with span(name):
                return await call(*arguments, **keywords)

        wrapper: Any = awaited if code.co_flags & _COROUTINE else timed
        # torch.compile counts recompilations by code object, and tracks shapes by its name.
        own_name = f"timed_{code.co_name}_{code.co_firstlineno}"
        wrapper.__code__ = wrapper.__code__.replace(co_name=own_name)
        return wraps(call)(wrapper)  # type: ignore[return-value]


@_compiled_as(_no_span)
def span(name: str) -> _Span:
    """Times a block, or each call of a function, for the selector `span:NAME`."""
    if not isinstance(name, str):
        raise TypeError('xprobe.span takes a name, as in @xprobe.span("load")')
    made = _Span()
    made.name = name
    return made


@_compiled_as(_no_mark)
def mark(name: str) -> None:
    """Records an instant, for the selector `mark:NAME`."""
    if not isinstance(name, str):
        raise TypeError('xprobe.mark takes a name, as in xprobe.mark("ready")')
    if hooks := _system.get(_HOOKS):
        hooks[2](_encoded(name), False)


def _encoded(name: str) -> bytes:
    return name.encode("utf-8", "backslashreplace")


def _innermost(function: Any) -> FunctionType:
    """Returns the function inside any decorators, methods and properties.

    A wrapper's own code would not do, since it is shared by every function that it wraps.
    """
    inner = function
    for _ in range(100):
        attributes = (getattr(inner, name, None) for name in ("__wrapped__", "__func__", "fget"))
        if not (wrapped := next(filter(None, attributes), None)):
            break
        inner = wrapped
    if not isinstance(inner, FunctionType):
        raise TypeError(f"{function!r} is no Python function; put a `with` around its calls")
    return inner
