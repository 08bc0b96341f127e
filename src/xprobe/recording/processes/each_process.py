"""Many processes for a collector that records one at a time: a session for each."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from xprobe.collectors.bounded import Recent, add_warnings
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.loading import is_starting
from xprobe.collectors.protocol import Birth, Collector, Request, Session
from xprobe.collectors.sink import Sink
from xprobe.errors import XprobeError
from xprobe.events import Injection, Missed, Notice, Probe, Summary
from xprobe.missed import MissedLog
from xprobe.notices import NoticeCode
from xprobe.recording import outcomes
from xprobe.recording.processes.newcomers import Newcomers
from xprobe.selectors import Selector
from xprobe.target.process.process import Process
from xprobe.text import listing

# A child that has just been forked may be about to exec, or to end.
_SETTLE_S = 0.2


def _left_out(process: Process, texts: str, error: XprobeError) -> Notice:
    return Notice.process_left_out(process.pid, texts, Notice.of(error).message)


class EachProcess(Session):
    """One process's failure is a warning, unless no process is left."""

    def __init__(self, collector: Collector, request: Request) -> None:
        self._collector, self._request = collector, request
        self._texts = listing(list(dict.fromkeys(each.text for each in request.selectors)))
        self._live: dict[Process, Session] = {}
        # Their own process has gone, and they still record its forks.
        self._orphaned: list[Session] = []
        self._ending: list[Session] = []
        self._ended: list[Session] = []  # at most one, which stands for all
        self._lacking: dict[Session, dict[str, XprobeError]] = {}
        self._missed = MissedLog()
        self._newcomers = Newcomers(
            request.processes, self._wanted, self._wanted_in, self._missed, _SETTLE_S
        )
        # Of new children. Each is tried again if it loads code, and may be armed after all.
        self._refusals: dict[int, Notice] = {}
        self._left_out: Recent[int, None] = Recent()
        self._first_error: XprobeError | None = None
        self._notices: list[Notice] = []
        self._begun_ns = 0
        self._is_stopped = self._is_paused = self._is_suspended = False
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
        found = list(self._notices)
        add_warnings(found, self._refusals.values())
        found += outcomes.warnings_of(self._all(), self._lacking)
        if self._is_stopped:
            found += self._lateness()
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
        self._is_suspended, self._begun_ns = False, host_monotonic_ns()
        self._newcomers.forget_unseen()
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

    def births(self) -> dict[int, Birth]:
        return {pid: birth for each in self._running() for pid, birth in each.births().items()}

    def admit(self, process: Process) -> None:
        self._newcomers.add(process, host_monotonic_ns() - process.age_ns())
        # A fork may have run another program already.
        if session := self._session_of_fork(process.pid):
            session.images_changed_in(process)

    def release(self, pid: int) -> None:
        if self._session_of_fork(pid):
            self._newcomers.note_recorded(pid)
        self._newcomers.note_end(pid)
        if refusal := self._refusals.pop(pid, None):
            add_warnings(self._notices, [refusal])
        self._missed.close(pid, host_monotonic_ns())
        for process in [each for each in self._live if each.pid == pid]:
            self._orphaned.append(self._live.pop(process))
        for session in self._running():
            session.release(pid)
        self._end_orphaned()

    def images_changed_in(self, process: Process) -> None:
        if session := self._live.get(process) or self._session_of_fork(process.pid):
            session.images_changed_in(process)
        if not self._request.children:
            return
        if process in self._live and self._live[process].has_lost_process():
            self._orphaned.append(self._live.pop(process))
        if process not in self._live:
            self._newcomers.add(process, host_monotonic_ns())
        self._end_orphaned()

    def catch_up(self, waits: bool = False) -> None:
        """Starts on the children that have settled. With `waits`, on all that there are."""
        self._end_orphaned()
        self._pass_over_forks()
        if waits:
            self._newcomers.await_settling()
            self._pass_over_forks()
        for process, since_ns in self._newcomers.take_settled():
            if wanted := self._wanted_in(process):
                with self._tolerating(process, since_ns, wanted):
                    self._start_on(process)
                    self._refusals.pop(process.pid, None)
                    self._left_out.pop(process.pid, None)
                    self._missed.close(process.pid, host_monotonic_ns())
                    self._missed.add(process.pid, wanted, since_ns, host_monotonic_ns())
                    self._check_hand_over(process, self._live[process])
            else:
                self._missed.close(process.pid, host_monotonic_ns())
        if self._request.children:
            self._newcomers.look_for_unseen()

    def drain(self, sink: Sink) -> bool:
        is_busy = False
        for process, session in list(self._live.items()):
            with self._tolerating(process):
                is_busy |= session.drain(sink)
        for session in self._orphaned:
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
        self._pass_over_forks()
        if self._request.children:
            self._newcomers.look_for_unseen(is_last=True)
        self._newcomers.stop()
        self._missed.close_all(host_monotonic_ns())
        self._is_stopped = True
        self._for_each(lambda session: session.stop())

    def close(self) -> None:
        with ExitStack() as closing:
            for session in [*self._running(), *self._ending]:
                closing.callback(session.close)

    def missed(self) -> Sequence[Missed]:
        return [*self._missed.records(), *outcomes.missed_of(self._all())]

    def silences(self) -> Sequence[Notice] | None:
        return outcomes.silences_of(self._all(), self._lacking)

    def failure(self) -> XprobeError | None:
        return outcomes.failure_of(self._all())

    def summaries(self) -> Sequence[Summary]:
        return outcomes.summaries_of(self._all())

    def _all(self) -> list[Session]:
        return [*self._ended, *self._ending, *self._running()]

    def _start_on(self, child: Process) -> None:
        session = self._resolve(child, launched=False, is_late=not self._is_suspended)
        session.arm()
        if self._is_suspended:
            session.suspend()
        session.start()
        if self._is_paused:
            session.pause()

    def _running(self) -> list[Session]:
        return [*self._live.values(), *self._orphaned]

    def _session_of_fork(self, pid: int) -> Session | None:
        return next((each for each in self._running() if pid in each.forks()), None)

    def _pass_over_forks(self) -> None:
        for pid in (pid for each in self._running() for pid in each.forks()):
            self._newcomers.note_recorded(pid)

    def _end_orphaned(self) -> None:
        for session in [each for each in self._orphaned if not each.awaits_forks()]:
            self._orphaned.remove(session)
            self._ending.append(session)
            session.stop()

    def _wanted(self) -> list[Selector]:
        return [each for each in self._request.selectors if each not in self.handed_over()]

    def _wanted_in(self, process: Process) -> list[str]:
        """The selectors that the process has a use for."""
        kinds = {each.kind: each for each in self._wanted()}
        suited = {kind for kind, each in kinds.items() if self._suits(process, [each])}
        return [each.text for each in self._wanted() if each.kind in suited]

    def _lateness(self) -> list[Notice]:
        """Of the children that were missed, and that no other warning is about."""
        late = [each for each in self.missed() if each.pid not in self._left_out]
        texts = [text for each in late if each.end_ns > self._begun_ns for text in each.selectors]
        message = (
            f"{listing(list(dict.fromkeys(texts)))} was not recorded in some children from their "
            "start, so their first events may be missing, and all those of a brief one."
        )
        if self._collector.loads_code:
            message += " Under `-- COMMAND` none are."
        return [Notice(code=NoticeCode.PROBED_LATE, message=message)] if texts else []

    def _has_moved_on(self, child: Process) -> bool:
        """To another program, for which it will be a candidate again."""
        return is_starting(child) or not self._suits(child)

    def _suits(self, process: Process, selectors: Sequence[Selector] | None = None) -> bool:
        selectors = self._request.selectors if selectors is None else selectors
        try:
            return bool(selectors) and self._collector.suits(process, selectors)
        except XprobeError:
            return False

    def _resolve(self, process: Process, launched: bool, is_late: bool = False) -> Session:
        """A C++ worker keeps its CUDA though it has no Python, and the other way round."""
        wanted = self._wanted()
        alone = replace(
            self._request,
            process=process,
            others=(),
            descendants=(),
            children=False,
            takes_forks=self._request.children,
            launched=launched,
            is_late=is_late,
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
                add_warnings(self._notices, [_left_out(process, selector.text, error)])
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

    def _check_hand_over(self, process: Process, session: Session) -> None:
        if lost := [each.text for each in session.handed_over() if each not in self.handed_over()]:
            why = "It must be collected in another way there: record that process by itself."
            add_warnings(self._notices, [Notice.process_left_out(process.pid, listing(lost), why)])
            self._miss(process, lost)

    def _for_each(self, step: Callable[[Session], None]) -> None:
        for process, session in list(self._live.items()):
            with self._tolerating(process):
                step(session)
                self._check_hand_over(process, session)
        for session in self._orphaned:
            step(session)
        self._require_one()

    @contextmanager
    def _tolerating(
        self, process: Process, since_ns: int | None = None, wanted: Sequence[str] = ()
    ) -> Iterator[None]:
        """For a new child, `since_ns` is when it came, and `wanted` what it had a use for."""
        try:
            with process.working_on():
                yield
        except XprobeError as error:
            self._first_error = self._first_error or error
            if session := self._live.pop(process, None):
                self._lacking.pop(session, None)
                session.close()
            # It may have joined by itself while xprobe was calling it.
            if self._session_of_fork(process.pid):
                return
            has_moved_on = since_ns is not None and self._has_moved_on(process)
            if process.has_exited():
                self._missed.add(process.pid, wanted, since_ns or 0, host_monotonic_ns())
            elif not has_moved_on:
                notice = _left_out(process, self._texts, error)
                if since_ns is None:
                    add_warnings(self._notices, [notice])
                else:
                    self._refusals[process.pid] = notice
                self._miss(process, wanted or self._wanted_in(process), since_ns)

    def _miss(self, process: Process, texts: Sequence[str], since_ns: int | None = None) -> None:
        self._left_out[process.pid] = None
        self._missed.open(process.pid, texts, since_ns or host_monotonic_ns())

    def _require_one(self) -> None:
        if not self._all():
            assert self._first_error
            raise self._first_error
