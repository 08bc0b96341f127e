"""Many processes for a collector that records one at a time: a session for each."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from xprobe.collectors.bounded import add_warnings
from xprobe.collectors.loading import is_starting
from xprobe.collectors.protocol import Collector, Request, Session, Sink
from xprobe.errors import Code, XprobeError
from xprobe.events import Injection, Notice, Probe, Summary
from xprobe.recording import outcomes
from xprobe.selectors import Selector
from xprobe.target.process import Process
from xprobe.text import listing

# A child that has just been forked may be about to exec, or to end.
_SETTLE_S = 0.2
_LOOK_S = 0.25


@contextmanager
def _as_own_failure(process: Process) -> Iterator[None]:
    """A process can end or exec under any step, whose system call then fails."""
    try:
        yield
    except OSError as error:
        if not isinstance(error, ProcessLookupError) and not process.has_exited():
            raise
        message = f"Process {process.pid} ended, or ran another program, as xprobe worked on it."
        raise XprobeError(Code.TARGET_EXITED, message, ["Attach to it again."]) from None


class EachProcess(Session):
    """One process's failure is a warning, unless no process is left."""

    def __init__(self, collector: Collector, request: Request) -> None:
        self._collector, self._request = collector, request
        self._texts = listing(list(dict.fromkeys(each.text for each in request.selectors)))
        self._live: dict[Process, Session] = {}
        self._ending: list[Session] = []
        self._ended: list[Session] = []  # at most one, which stands for all
        self._lacking: dict[Session, dict[str, XprobeError]] = {}
        self._candidates: dict[Process, float] = {}
        self._first_error: XprobeError | None = None
        self._notices: list[Notice] = []
        self._faults = {each: each.faults_of_children() for each in request.processes}
        self._look_at = 0.0
        self._has_new_children = self._is_paused = self._is_suspended = False
        suited = [each for each in request.descendants if self._suits(each)]
        for process in [request.process, *request.others, *suited]:
            # A wrapper script is no failure, when it is its children that do the work.
            if request.launched or not suited or self._suits(process):
                with self._tolerating(process):
                    self._resolve(process, request.launched)
        self._require_one()
        if errors := [*self._lacked_by_all(self._all()).values()]:
            raise errors[0]

    def probes(self) -> Sequence[Probe]:
        return outcomes.probes_of(self._all())

    def warnings(self) -> Sequence[Notice]:
        sessions = [*self._ended, *self._live.values()]
        found = self._notices + [each for s in sessions for each in s.warnings()]
        if self._has_new_children and self._is_wanted_in_children():
            message = (
                f"{self._texts} starts in a new child only once that has run for a moment, so its "
                "first events are missing, and all those of a brief one."
            )
            if self._collector.loads_code:
                message += " Under `-- COMMAND` none are."
            found.append(Notice(code="PROBED_LATE", message=message))
        return list({each.line(): each for each in found}.values())

    def needs_injection(self) -> bool:
        return any(each.needs_injection() for each in self._live.values())

    def injection(self) -> Injection | None:
        return outcomes.injection_of(self._all())

    def arm(self) -> None:
        self._for_each(lambda session: session.arm())

    def start(self) -> None:
        self._for_each(lambda session: session.start())

    def suspend(self) -> None:
        self._is_suspended = True
        self._for_each(lambda session: session.suspend())

    def begin(self, now_ns: int) -> None:
        self._is_suspended = False
        self._for_each(lambda session: session.begin(now_ns))

    def pause(self) -> None:
        self._is_paused = True
        self._for_each(lambda session: session.pause())

    def resume(self, now_ns: int) -> None:
        self._is_paused = False
        self._for_each(lambda session: session.resume(now_ns))

    def handed_over(self) -> Sequence[Selector]:
        """What stands in records every process, so the first one decides for all."""
        return next((each.handed_over() for each in self._all()), ())

    def clock_error_ns(self) -> int | None:
        return outcomes.clock_error_of(self._all())

    def admit(self, process: Process) -> None:
        self._has_new_children = True
        self._candidates[process] = time.monotonic() + _SETTLE_S

    def release(self, pid: int) -> None:
        self._candidates = {each: at for each, at in self._candidates.items() if each.pid != pid}
        self._has_new_children |= all(each.pid != pid for each in self._request.processes)
        for process in [each for each in self._live if each.pid == pid]:
            self._ending.append(self._live.pop(process))
            self._ending[-1].stop()

    def images_changed_in(self, process: Process) -> None:
        if session := self._live.get(process):
            session.images_changed_in(process)
        elif process in self._candidates or self._request.children:
            self._candidates.setdefault(process, time.monotonic() + _SETTLE_S)

    def catch_up(self) -> None:
        """Starts on the children that have settled."""
        now = time.monotonic()
        for process in [each for each, at in self._candidates.items() if at <= now]:
            del self._candidates[process]
            if is_starting(process):
                self._candidates[process] = now + _SETTLE_S
            elif self._suits(process):
                with self._tolerating(process, is_newcomer=True):
                    self._start_on(process)
        if now >= self._look_at and self._request.children:
            self._look_at = now + _LOOK_S
            self._look_for_brief_children()

    def drain(self, sink: Sink) -> bool:
        is_busy = False
        for process, session in list(self._live.items()):
            with self._tolerating(process):
                is_busy |= session.drain(sink)
        for session in list(self._ending):
            if session.drain(sink):
                is_busy = True
            else:
                self._ending.remove(session)
                session.close()
                self._retire(session)
        self._require_one()
        return is_busy

    def stop(self) -> None:
        if self._request.children:
            self._look_for_brief_children()
        self._for_each(lambda session: session.stop())

    def close(self) -> None:
        with ExitStack() as closing:
            for session in [*self._live.values(), *self._ending]:
                closing.callback(session.close)

    def silences(self) -> Sequence[Notice] | None:
        return outcomes.silences_of(self._all(), self._lacking)

    def failure(self) -> XprobeError | None:
        return outcomes.failure_of(self._all())

    def summaries(self) -> Sequence[Summary]:
        return outcomes.summaries_of(self._all())

    def _all(self) -> list[Session]:
        return [*self._ended, *self._ending, *self._live.values()]

    def _start_on(self, child: Process) -> None:
        session = self._resolve(child, launched=False)
        session.arm()
        if self._is_suspended:
            session.suspend()
        session.start()
        if self._is_paused:
            session.pause()
        self._check_hand_over(child, session)

    def _is_wanted_in_children(self) -> bool:
        return any(each not in self.handed_over() for each in self._request.selectors)

    def _look_for_brief_children(self) -> None:
        """One that no survey saw still leaves its page faults in its parent's account."""
        self._has_new_children |= any(
            each.faults_of_children() > before for each, before in self._faults.items()
        )

    def _has_moved_on(self, child: Process) -> bool:
        """To another program, for which it will be a candidate again."""
        return is_starting(child) or not self._suits(child)

    def _suits(self, process: Process, selectors: Sequence[Selector] | None = None) -> bool:
        selectors = self._request.selectors if selectors is None else selectors
        try:
            return bool(selectors) and self._collector.suits(process, selectors)
        except XprobeError:
            return False

    def _resolve(self, process: Process, launched: bool) -> Session:
        """A C++ worker keeps its CUDA though it has no Python, and the other way round."""
        wanted = [each for each in self._request.selectors if each not in self.handed_over()]
        alone = replace(
            self._request,
            process=process,
            others=(),
            descendants=(),
            children=False,
            launched=launched,
        )
        try:
            session = self._collector.resolve(replace(alone, selectors=wanted))
        except XprobeError:
            refused = {each: why for each in wanted if (why := self._refusal(alone, each))}
            rest = [each for each in wanted if each not in refused]
            if not refused or not self._suits(process, [e for e in rest if not e.is_context]):
                raise
            session = self._collector.resolve(replace(alone, selectors=rest))
            self._lacking[session] = {each.text: why for each, why in refused.items()}
            for selector, error in refused.items():
                self._leave_out(process, selector.text, error)
        self._live[process] = session
        return session

    def _refusal(self, request: Request, selector: Selector) -> XprobeError | None:
        try:
            if not self._suits(request.process, [selector]):
                self._collector.resolve(replace(request, selectors=[selector])).close()
        except XprobeError as error:
            return error
        return None

    def _retire(self, session: Session) -> None:
        merged = [*self._ended, session]
        self._ended = [outcomes.Ended(merged, self._lacking)]
        self._lacking[self._ended[0]] = self._lacked_by_all(merged)
        for each in merged:
            self._lacking.pop(each, None)

    def _lacked_by_all(self, sessions: Sequence[Session]) -> dict[str, XprobeError]:
        first, *rest = (self._lacking.get(each, {}) for each in sessions)
        return {text: why for text, why in first.items() if all(text in each for each in rest)}

    def _leave_out(self, process: Process, texts: str, error: XprobeError) -> None:
        notice = Notice.process_left_out(process.pid, texts, Notice.of(error).message)
        add_warnings(self._notices, [notice])

    def _check_hand_over(self, process: Process, session: Session) -> None:
        if lost := [each.text for each in session.handed_over() if each not in self.handed_over()]:
            why = "It must be collected in another way there: record that process by itself."
            add_warnings(self._notices, [Notice.process_left_out(process.pid, listing(lost), why)])

    def _for_each(self, step: Callable[[Session], None]) -> None:
        for process, session in list(self._live.items()):
            with self._tolerating(process):
                step(session)
                self._check_hand_over(process, session)
        self._require_one()

    @contextmanager
    def _tolerating(self, process: Process, is_newcomer: bool = False) -> Iterator[None]:
        try:
            with _as_own_failure(process):
                yield
        except XprobeError as error:
            self._first_error = self._first_error or error
            if not process.has_exited() and not (is_newcomer and self._has_moved_on(process)):
                self._leave_out(process, self._texts, error)
            if session := self._live.pop(process, None):
                self._lacking.pop(session, None)
                session.close()

    def _require_one(self) -> None:
        if not self._all():
            assert self._first_error
            raise self._first_error
