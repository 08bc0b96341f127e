"""Records Python calls, tasks, requests, collections, and the program's own spans and marks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from xprobe.collectors.injected.sources.base import Source, SourceSession, listings
from xprobe.collectors.options import CollectionOptions
from xprobe.collectors.protocol import Check, Listing, Parameter
from xprobe.collectors.registry import attempted_check
from xprobe.common_notices import error_notice
from xprobe.errors import XprobeError
from xprobe.events import Notice
from xprobe.kinds import PYTHON_KINDS
from xprobe.selectors import Pattern, Selector, parse_selector, quote
from xprobe.target.process.process import Process

if TYPE_CHECKING:
    from xprobe.collectors.injected.state import SessionState

# A pattern that starts with one of these and a colon is no `MODULE:QUALNAME`.
_OTHER_SELECTORS = (
    *("uprobe", "usdt", "syscall", "tracepoint", "nvtx"),
    *("cuda", "cpu", "torch", "http", "net"),
)


class CPythonSource(Source):
    """Describes CPython, in which the agent sets hooks through the C API."""

    kinds = (*PYTHON_KINDS, "task")

    def claims(self, selector: Selector) -> bool:
        if selector.kind == "task":
            return selector.name.text == "python"
        return super().claims(selector)

    def is_used_by(self, process: Process) -> bool:
        from xprobe.target.runtimes.python import find_interpreter

        return bool(find_interpreter(process))

    def open_session(self, state: SessionState) -> SourceSession:
        from xprobe.collectors.injected.sources.cpython.session import CPythonSession

        return CPythonSession(self, state)

    def launch_variables(
        self,
        selectors: Sequence[Selector],
        environment: Mapping[bytes, bytes],
        options: CollectionOptions,
    ) -> Mapping[bytes, bytes]:
        from xprobe.agent.python_site import with_agent

        return with_agent(environment) if selectors else {}

    def target_checks(self, process: Process) -> Iterator[Check]:
        with suppress(XprobeError):
            if self.is_used_by(process):
                yield attempted_check("target.python", lambda: _describe(process))

    def catalog(self, process: Process, pattern: Pattern) -> Iterator[Listing | Notice]:
        """Lists loaded functions that match by qualified name, with or without the module."""
        from xprobe.target.runtimes.python import require_interpreter
        from xprobe.target.runtimes.python_functions import loaded_functions
        from xprobe.target.runtimes.web_servers import find_web_server

        head, colon, rest = pattern.text.partition(":")
        if (found := listings(["http:request"], pattern)) and find_web_server(process):
            yield from found
        if (colon and head in _OTHER_SELECTORS) or not self.is_used_by(process):
            return
        if colon and head == "python":
            pattern = Pattern(rest or "*")
        scope = Pattern(pattern.text.partition(":")[0] if ":" in pattern.text else "*")
        try:
            functions = loaded_functions(require_interpreter(process), scope.matches)
        except XprobeError as error:
            yield error_notice(error)
            return
        for word in filter(pattern.matches, ("gc", "gil", "task")):
            selector = f"python:{word}"
            yield Listing(selector=selector, kind=parse_selector(selector).kind, name=word)
        by_name = {function.name: function for function in functions}
        for function in by_name.values():
            module, qualname = function.module, function.qualname
            names = qualname, function.name, f"{function.main_name or module}:{qualname}"
            if any(map(pattern.matches, names)):
                selector = f"python:{quote(module)}:{quote(qualname)}"
                parameters = [Parameter(name=name) for name in function.parameters]
                yield Listing(
                    selector=selector, kind="python", name=function.name, parameters=parameters
                )

    def context(self, process: Process | None, options: CollectionOptions) -> Sequence[str]:
        """Adds tasks only if the agent is needed anyway, for spans that could be in a task."""
        if process and not self.is_used_by(process):
            return []
        kinds = {selector.kind for selector in self.select(options.query.selectors)}
        return ["python:gc", "python:task"] if kinds - {"gc"} else ["python:gc"]

    def can_aggregate(self, selector: Selector) -> bool:
        return selector.kind not in ("mark", "task", "http")


def _describe(process: Process) -> str:
    """Says how the process's Python would be recorded, or raises why it cannot be."""
    from xprobe.agent.layout import XP
    from xprobe.target.runtimes.python import require_interpreter

    interpreter = require_interpreter(process)
    hook = "sys.monitoring" if interpreter.minor >= XP.FIRST_WITH_MONITORING else "a profile hook"
    collections = "USDT" if interpreter.gc_sites() else "the agent"
    return f"CPython {interpreter.version}: functions through {hook}, gc through {collections}"
