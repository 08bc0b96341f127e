"""What the agent is to hook in a CPython, and what came of that."""

import marshal
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from xprobe.agent.layout import XP
from xprobe.collectors.injected import python_notices
from xprobe.collectors.injected.wishes import Wishes
from xprobe.collectors.protocol import Request
from xprobe.errors import XprobeError
from xprobe.events import Notice, Probe
from xprobe.selectors import Pattern, Selector
from xprobe.target.runtimes.python import Interpreter
from xprobe.target.runtimes.python_functions import Function, loaded_functions

_LABELS = {"file": XP.LABEL_FILE, "line": XP.LABEL_LINE, "args": XP.LABEL_ARGS}
_FIRST_WITH_QUALNAME = 11
_MOST_SYMBOLS = 100


class PythonPlan:
    def __init__(self, request: Request, wishes: Wishes) -> None:
        self._request, self._wishes = request, wishes
        self.interpreter: Interpreter | None = None
        self.notices: list[Notice] = []
        self.has_been_hooked = False
        self._loaded: list[Function] = []
        self._cost_ns: int | None = None
        self._hit_cost_ns: int | None = None
        self._hears_every_call = False

    @property
    def _function_selectors(self) -> list[Selector]:
        return [each for each in self._wishes.selectors if each.kind == "python"]

    def look_at(self, interpreter: Interpreter) -> None:
        """For one that is running already."""
        self.interpreter = interpreter
        if not (selectors := self._function_selectors):
            return
        self._note_version(interpreter.minor)
        scopes = [each.scope for each in selectors if each.scope]
        needs_all_names = interpreter.minor < _FIRST_WITH_QUALNAME and self._request.python.exclude
        # Reading every function of a large program takes seconds, and only coverage needs it.
        if self._request.is_late and interpreter.minor >= _FIRST_WITH_QUALNAME:
            scopes = [Pattern("__main__"), *(each for each in scopes if not each.is_glob)]
        try:
            self._loaded = loaded_functions(
                interpreter,
                lambda module: (
                    bool(needs_all_names) or any(each.matches(module) for each in scopes)
                ),
            )
        except XprobeError as error:
            if error.is_target_gone:
                raise
            self.notices.append(Notice.of(error))
            return
        self.notices += [
            python_notices.not_loaded(each, self._loaded)
            for each in selectors
            if not self._selected_by([each])
        ]

    def selected(self) -> list[Function]:
        """Of the functions that were loaded before the recording."""
        options = self._request.python
        return [
            each
            for each in self._selected_by(self._function_selectors)
            if options.admits(each.name, each.main_name)
        ]

    def probes(self) -> Iterator[Probe]:
        """A launched command's come once their cost is known."""
        if self._request.launched and not self.has_been_hooked:
            return
        has_unseen_hits = self._hears_every_call or self._leaves_out_calls
        for each in self._wishes.python:
            is_function = each.kind == "python"
            names = [found.name for found in self._selected_by([each])] if is_function else []
            yield Probe(
                kind=each.kind,
                name="gc" if each.kind == "gc" else each.name.text,
                scope=each.scope.text if each.scope else None,
                selectors=[each.text],
                binary=self.interpreter.image.label if self.interpreter else None,
                symbols=list(dict.fromkeys(names))[:_MOST_SYMBOLS] or None,
                probe_cost_ns=self._cost_ns if is_function else None,
                hit_cost_ns=self._hit_cost_ns if is_function else None,
                has_unseen_hits=(is_function and has_unseen_hits) or None,
            )

    @property
    def _leaves_out_calls(self) -> bool:
        options = self._request.python
        return bool(self._wishes.leaves_out_events or options.excluded or options.only_profiled)

    @cached_property
    def config(self) -> bytes:
        """As protocol.h describes it."""
        kinds, options = {each.kind for each in self._wishes.python}, self._request.python
        bits = {_LABELS[each] for each in options.labels} | {
            XP.PYTHON_GC * ("gc" in kinds),
            XP.PYTHON_ANNOTATIONS * bool(kinds & {"span", "mark"}),
            XP.PYTHON_ONLY_PROFILED * options.only_profiled,
            XP.PYTHON_EVERY_GC * any(each.is_context for each in self._wishes.python),
            XP.PYTHON_TOTALS * self._request.aggregate,
            XP.PYTHON_COUNTS_HITS * self._leaves_out_calls,
            XP.PYTHON_FROM_START * self._request.launched,
        }
        globs = [
            _glob(part)
            for each in self._function_selectors
            for part in (each.scope, each.name)
            if part
        ]
        is_old = self.interpreter and self.interpreter.minor < _FIRST_WITH_QUALNAME
        qualnames = {
            f"{each.module}:{each.qualname.rpartition('.')[2]}:{each.line}": each.qualname
            for each in (self._loaded if is_old else ())
            if "." in each.qualname
        }
        regexes = (each.program if each else b"" for each in (options.included, options.excluded))
        parts = sum(bits), tuple(globs), *regexes, qualnames
        # Every supported version reads this version of the format.
        return marshal.dumps(parts, 2) if kinds else b""

    def hear(self, status: Any) -> XprobeError | None:
        """Takes a `struct xp_python_status`, and returns why that process is not recorded."""
        if status.state in (XP.PYTHON_HOOKED, XP.PYTHON_UNHOOKED, XP.PYTHON_FINALISED):
            self.has_been_hooked = True
            self._cost_ns = self._cost_ns or status.cost_ns or None
            self._hit_cost_ns = self._hit_cost_ns or status.hit_cost_ns or None
            self._hears_every_call |= status.minor < XP.FIRST_WITH_MONITORING
            self._note_version(status.minor)
        return python_notices.failure(status)

    def _note_version(self, minor: int) -> None:
        is_slowed = minor < XP.FIRST_WITH_MONITORING and self._function_selectors
        if is_slowed and python_notices.slowed() not in self.notices:
            self.notices.append(python_notices.slowed())

    def _selected_by(self, selectors: Sequence[Selector]) -> list[Function]:
        return [
            function
            for function in self._loaded
            if any(each.matches_function(function.name, function.main_name) for each in selectors)
        ]


def _glob(pattern: Pattern) -> bytes:
    wildcards = {ord("*"): XP.ANY_TEXT, ord("?"): XP.ANY_CHARACTER} if pattern.is_glob else {}
    return pattern.text.translate(wildcards).encode()
