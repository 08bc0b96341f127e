"""Hooks CPython through the agent for one recording, and reports what came of that."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from xprobe.agent.channel import no_answer
from xprobe.agent.connection import AgentConnection
from xprobe.agent.layout import XP
from xprobe.agent.python_site import why_site_is_skipped
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.injected.options import PythonOptions
from xprobe.collectors.injected.sources.base import (
    REPLY_S,
    CountNotice,
    EventEntry,
    Source,
    SourceSession,
)
from xprobe.collectors.injected.sources.cpython.arrivals import Arrivals
from xprobe.collectors.injected.sources.cpython.config import encode_config
from xprobe.collectors.injected.sources.cpython.refusals import refusal_in
from xprobe.collectors.injected.sources.cpython.value_report import ValueReport
from xprobe.collectors.injected.state import SessionState
from xprobe.collectors.injected.stream import Metadata, Stream, summary_of
from xprobe.common_notices import error_notice
from xprobe.errors import Code, XprobeError
from xprobe.events import CoverageRecord, Notice, Probe, Summary
from xprobe.notices import NoticeCode
from xprobe.selectors import Pattern, Selector
from xprobe.target.process.process import Process
from xprobe.target.runtimes.python import (
    Interpreter,
    find_interpreter,
    require_interpreter,
)
from xprobe.target.runtimes.python_functions import Function, loaded_functions
from xprobe.text import close_names, did_you_mean

_GIL_S = 20.0
# A process that has finalised its interpreter has this long to exit, before that is reported.
_EXIT_S = 0.2
# Tiny functions are called faster than they can be written out. This holds four million calls.
_RING_BYTES = 256 << 20
# From this minor version on, a code object knows its qualified name.
_FIRST_WITH_QUALNAME = 11
_MOST_SYMBOLS = 100
_NAMES_A_RECORD = 1000

_NAMES = {"gc": "gc", "http": "request"}

_SLOWED = Notice(
    code=NoticeCode.PYTHON_SLOWED,
    message="Before Python 3.12, the hook slows all Python code while it is on, up to about "
    "four times. Latencies include that.",
)
_FINALISED = Notice(
    code=NoticeCode.PYTHON_FINALISED,
    message="The process finalised its interpreter and ran on. Any that it started afterwards was "
    "not recorded. Attach to it again.",
)
# The keys are the counters of `struct xp_python_status`.
_STATUS_NOTICES = {
    "displaced": CountNotice(
        NoticeCode.PYTHON_HOOK_DISPLACED,
        "thread",
        "A profiler took the hook from one or more threads during the recording, so their "
        "calls from then on are missing. From Python 3.12, both can run.",
    ),
    "missed_threads": CountNotice(
        NoticeCode.PYTHON_THREADS_MISSED,
        "time",
        "Native threads called into Python {} before they could be hooked, so calls on them are "
        "missing. From Python 3.12, none is.",
    ),
}
_WHY_NEVER_FIRED = {
    "python": "no such function ran while it was recorded, outside what was excluded or too short",
    "gc": "there was no collection while it was recorded",
    "task": "no task of asyncio and no greenlet of gevent ran while it was recorded",
    "http": (
        "gunicorn, uvicorn and aiohttp served no request while it was recorded. For any other "
        "server, use net:request"
    ),
    "span": (
        "the program entered no such xprobe.span while it was recorded, "
        "outside code that torch.compile has compiled"
    ),
    "mark": (
        "the program made no such xprobe.mark while it was recorded, "
        "outside code that torch.compile has compiled"
    ),
}


class CPythonSession(SourceSession):
    """Has the agent hook an interpreter, and records which of the selected functions ran."""

    event_entries: ClassVar[Mapping[int, EventEntry]] = {
        XP.ENTRY_CALL: EventEntry("python"),
        XP.ENTRY_GC: EventEntry("gc"),
        XP.ENTRY_SPAN: EventEntry("span"),
        XP.ENTRY_PYTHON_MARK: EventEntry("mark", is_instant=True),
        XP.ENTRY_RUN: EventEntry("task"),
        XP.ENTRY_REQUEST: EventEntry("http"),
    }
    other_entries = (XP.ENTRY_SELECTED, XP.ENTRY_RAN, XP.ENTRY_PARAMETERS, XP.ENTRY_OUTLINE)

    def __init__(self, source: Source, state: SessionState) -> None:
        super().__init__(source, state)
        self._config: bytes | None = None
        self._notices: list[Notice] = []
        self._values = ValueReport(self._request.options.query)
        self._arrivals = Arrivals()
        # Each stream's unfinished coverage records are kept by the other name of `__main__`.
        self._coverage: dict[Stream, dict[str | None, CoverageRecord]] = {}
        # These two are read from an attached process.
        self._interpreter: Interpreter | None = None
        self._loaded: list[Function] = []
        # The agents report these.
        self._has_been_hooked = False
        self._hooks_every_call = False
        self._cost_ns: int | None = None
        self._hit_cost_ns: int | None = None
        self._launch_refusal: XprobeError | None = None

    def arm(self) -> None:
        if any(selector.kind == "http" for selector in self.selectors):
            self._arrivals.open()

    def close(self) -> None:
        self._arrivals.close()

    def ring_options(self) -> Mapping[str, int]:
        return self._arrivals.ring_options()

    def wanted_bits(self) -> int:
        return XP.WANT_PYTHON if self.selectors else 0

    def ring_bytes(self) -> int:
        return _RING_BYTES if self._function_selectors() else 0

    def value_names(self) -> Sequence[str]:
        return [value.name for value in self._values.values]

    def agent_config(self) -> bytes:
        if not self.selectors:
            return b""
        if self._config is None:
            is_old = self._interpreter and self._interpreter.minor < _FIRST_WITH_QUALNAME
            self._config = encode_config(
                self._request,
                self.selectors,
                needing_qualnames=self._loaded if is_old else [],
                counts_hits=self._leaves_out_calls(),
            )
        return self._config

    def plan_attach(self, process: Process, has_agent: bool) -> None:
        try:
            self._interpreter = require_interpreter(process)
        except XprobeError as error:
            if error.is_target_gone or not self._state.are_optional(self.selectors):
                raise
            self._state.leave_out(self.selectors, error)
            return
        if self._function_selectors():
            self._note_version(self._interpreter.minor)
            self._read_loaded_functions(self._interpreter)

    def on_armed(self, connection: AgentConnection, stream: Stream) -> None:
        """Asks the agent for its hooks, and waits until it has had the GIL to set them."""
        assert self._interpreter
        process = self._request.process
        connection.channel.send(XP.REQUEST_HOOK_PYTHON, path=self._interpreter.image.path)
        if not (reply := connection.channel.reply(REPLY_S)) or reply.status != XP.STATUS_DONE:
            raise no_answer(process)
        deadline = time.monotonic() + _GIL_S
        while not self._has_been_hooked:
            if refusal := self._take_status(stream):
                raise refusal
            if process.has_exited(0.001):
                process.require_alive()
            if time.monotonic() > deadline:
                raise XprobeError(
                    Code.INJECTION_FAILED,
                    f"The agent could not get the GIL in {_GIL_S:g} s, so a thread is in native "
                    "code with it.",
                    ["cpu:sample shows which code that is."],
                )
        for function in self._loaded_functions_of(self._function_selectors()):
            if self._request.options.of(PythonOptions).admits(function.name, function.main_name):
                self._add_to_coverage(stream, function.name, function.main_name, has_run=False)

    def on_stopped(self, stream: Stream) -> None:
        is_finalised = stream.ring.python_status().state == XP.PYTHON_FINALISED
        if is_finalised and not self._request.process.has_exited(_EXIT_S):
            self._state.add_notice(_FINALISED)

    def plan_launch(self, process: Process) -> None:
        try:
            # A command that is no Python may still start one.
            if interpreter := find_interpreter(process):
                self._check_command(process, interpreter)
        except XprobeError as error:
            if not self._state.are_optional(self.selectors):
                raise
            self._state.leave_out(self.selectors, error)

    def is_in_environment(self) -> bool:
        return bool(self.selectors)

    def could_be_used_by(self, pid: int) -> bool:
        return self.source.is_used_by(Process(pid))

    def why_agent_is_not_loaded(self, pid: int) -> str | None:
        return why_site_is_skipped(Process(pid))

    def launch_failure(self) -> XprobeError | None:
        if self._has_been_hooked or self._state.are_optional(self.selectors):
            return None
        return self._launch_refusal

    def read_status(self, stream: Stream) -> None:
        refusal = self._take_status(stream)
        # For an attached process, `on_armed` has raised any refusal.
        if not refusal or not self._request.launched:
            return
        self._launch_refusal = refusal
        if self._state.stopped_at is None and stream.process and not stream.has_exited():
            born_ns = host_monotonic_ns() - stream.process.age_ns()
            self._state.start_missing(stream.pid, self.selectors, born_ns)
        self._state.add_notice(error_notice(refusal))

    def on_metadata(self, stream: Stream, metadata: Metadata) -> None:
        if metadata.entry_type == XP.ENTRY_OUTLINE:
            self._values.add_outline(metadata.identifier, metadata.name)
        elif metadata.entry_type == XP.ENTRY_PARAMETERS:
            self._take_parameters(metadata)
        else:
            has_run = metadata.entry_type == XP.ENTRY_RAN
            self._add_to_coverage(stream, metadata.name, metadata.domain or None, has_run)

    def after_read(self, stream: Stream) -> None:
        stream.records += self._coverage.pop(stream, {}).values()

    def summarise(self, stream: Stream, total: Any, with_histogram: bool) -> Summary | None:
        key = total.key
        if key.kind not in self.event_entries or not total.count:
            return None
        # A total of Python spans keeps their domain in place of a device.
        name, domain = stream.ring.name(key.name), stream.ring.name(key.device)
        if not self.match_entry(key.kind, domain, name):
            return None
        kind = self.event_entries[key.kind].kind
        cost_ns = stream.ring.python_status().cost_ns if kind == "python" else None
        return summary_of(
            total,
            kind,
            name,
            with_histogram,
            can_have_hits=kind != "gc",
            probe_cost_ns=cost_ns or None,
        )

    def probes(self) -> Iterator[Probe]:
        """Yields a probe for each selector. A launched command has none until its cost is known."""
        if self._request.launched and not self._has_been_hooked:
            return
        has_unseen_hits = self._hooks_every_call or self._leaves_out_calls()
        for selector in self.selectors:
            is_function = selector.kind == "python"
            functions = self._loaded_functions_of([selector]) if is_function else []
            names = list(dict.fromkeys(function.name for function in functions))
            yield Probe(
                kind=selector.kind,
                name=_NAMES.get(selector.kind, selector.name.text),
                scope=selector.scope.text if selector.scope else None,
                selectors=[selector.text],
                binary=self._interpreter.image.label if self._interpreter else None,
                symbols=names[:_MOST_SYMBOLS] or None,
                probe_cost_ns=self._cost_ns if is_function else None,
                hit_cost_ns=self._hit_cost_ns if is_function else None,
                has_unseen_hits=(is_function and has_unseen_hits) or None,
                values=self._values.names_for(selector) or None,
            )

    def warnings(self) -> Iterator[Notice]:
        unmatched = {selector.text for selector in self._filter.unmatched}
        for notice in self._notices:
            # A function that has run was loaded after all.
            if notice.code != NoticeCode.PYTHON_NOT_LOADED or notice.selector in unmatched:
                yield notice
        for selector in self._function_selectors():
            yield from self._values.missing(selector)

    def counts(self, stream: Stream) -> Mapping[str, int]:
        status = stream.ring.python_status()
        counts = {field: getattr(status, field) for field in _STATUS_NOTICES}
        totals = stream.ring.totals
        return counts | self._values.counts(totals, status) | self._arrivals.counts(totals)

    def count_notices(self) -> Mapping[str, CountNotice]:
        return _STATUS_NOTICES | self._values.count_notices() | self._arrivals.count_notices()

    def why_never_reached(self) -> str | None:
        if not self._request.launched or self._has_been_hooked:
            return None
        return (
            "no CPython 3.9 to 3.15 loaded the agent. One that runs with -I, -E or -S, or with "
            "its own PYTHONPATH, needs --pid"
        )

    def why_never_fired(self, selector: Selector) -> str:
        return _WHY_NEVER_FIRED[selector.kind]

    def _function_selectors(self) -> list[Selector]:
        return [selector for selector in self.selectors if selector.kind == "python"]

    def _leaves_out_calls(self) -> bool:
        """Says whether some hooked calls cost time but have no events in the capture."""
        options = self._request.options.of(PythonOptions)
        return bool(self._state.leaves_out_events or options.excluded or options.only_profiled)

    def _check_command(self, process: Process, interpreter: Interpreter) -> None:
        """Raises if a command that is a Python cannot be hooked, or would not load the agent."""
        if refusal := interpreter.refusal():
            raise refusal
        if reason := why_site_is_skipped(process):
            raise XprobeError(
                Code.COLLECTOR_UNAVAILABLE,
                f"The command {reason}, and so would not load the agent.",
                ["Leave that option out, or start the program yourself and give --pid."],
            )

    def _read_loaded_functions(self, interpreter: Interpreter) -> None:
        """Reads the selected modules' functions, and warns of selectors that match none of them."""
        selectors = self._function_selectors()
        is_old = interpreter.minor < _FIRST_WITH_QUALNAME
        # Before 3.11, the agent needs the qualified name of any function to apply `--exclude` to
        # it.
        needs_all = is_old and bool(self._request.options.of(PythonOptions).exclude)
        scopes = [selector.scope for selector in selectors if selector.scope]
        # Reading every function of a large program takes seconds, and only coverage needs it.
        # A child that goes unrecorded in the meantime cannot wait for that.
        if self._request.is_late and not is_old:
            scopes = [Pattern("__main__"), *(scope for scope in scopes if not scope.is_glob)]

        def is_needed(module: str) -> bool:
            return needs_all or any(scope.matches(module) for scope in scopes)

        try:
            self._loaded = loaded_functions(interpreter, is_needed)
        except XprobeError as error:
            if error.is_target_gone:
                raise
            self._notices.append(error_notice(error))
            return
        for selector in selectors:
            if not (functions := self._loaded_functions_of([selector])):
                self._notices.append(_not_loaded(selector, self._loaded))
            # A late child has had only some of its functions read, so it may have others.
            if self._values.values and not self._request.is_late:
                for function in functions:
                    self._values.add_function(selector, function.parameters)

    def _take_parameters(self, metadata: Metadata) -> None:
        """Notes a selected function that has run, and the values that it has."""
        name, *parameters = metadata.name.split("\n")
        for selector in self._function_selectors():
            if selector.matches_function(name, metadata.domain or None):
                self._values.add_function(selector, parameters, metadata.identifier)
        if self._values.conditions:
            # Its selectors have fired, even if none of its calls passes the conditions.
            self.match_entry(XP.ENTRY_CALL, metadata.domain, name)

    def _loaded_functions_of(self, selectors: Sequence[Selector]) -> list[Function]:
        """Returns the functions that were loaded before the recording, and that are selected."""
        return [
            function
            for function in self._loaded
            if any(
                selector.matches_function(function.name, function.main_name)
                for selector in selectors
            )
        ]

    def _take_status(self, stream: Stream) -> XprobeError | None:
        """Takes note of an agent's status, and returns why its process is not hooked, if so."""
        status = stream.ring.python_status()
        if status.state in (XP.PYTHON_HOOKED, XP.PYTHON_UNHOOKED, XP.PYTHON_FINALISED):
            self._has_been_hooked = True
            self._cost_ns = self._cost_ns or status.cost_ns or None
            self._hit_cost_ns = self._hit_cost_ns or status.hit_cost_ns or None
            if status.minor < XP.FIRST_WITH_MONITORING:
                self._hooks_every_call = True
            self._note_version(status.minor)
        return refusal_in(status)

    def _note_version(self, minor: int) -> None:
        """Warns if this version's hook slows the functions that were not selected too."""
        is_slowed = minor < XP.FIRST_WITH_MONITORING and self._function_selectors()
        if is_slowed and _SLOWED not in self._notices:
            self._notices.append(_SLOWED)

    def _add_to_coverage(
        self, stream: Stream, name: str, main_name: str | None, has_run: bool
    ) -> None:
        """Records that a selected function exists, or that it has run."""
        records = self._coverage.setdefault(stream, {})
        if main_name not in records:
            records[main_name] = CoverageRecord(main=main_name)
        record = records[main_name]
        if has_run:
            record.ran.append(name)
        else:
            record.selected.append(name)
        if len(record.ran) + len(record.selected) == _NAMES_A_RECORD:
            stream.records.append(records.pop(main_name))


def _not_loaded(selector: Selector, loaded: Sequence[Function]) -> Notice:
    """Returns the warning for a selector that matches no loaded function, with similar names."""
    assert selector.scope
    nearby = [
        function.qualname
        for function in loaded
        if selector.scope.matches(function.module) or function.main_name
    ]
    hints = did_you_mean(close_names(selector.name.text.strip("*"), nearby))
    advice = hints[0] if hints else "`xprobe list --pid PID 'python:*'` prints those that are."
    message = (
        f"No function of {selector.text} is seen to be loaded. It is recorded if one runs. {advice}"
    )
    return Notice(code=NoticeCode.PYTHON_NOT_LOADED, message=message, selector=selector.text)
