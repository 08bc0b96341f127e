"""Runs a session for each process, for a collector that records only one process at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from xprobe import progress
from xprobe.collectors.bounded import Recent, add_warnings
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.loading import is_starting
from xprobe.collectors.protocol import Collector, Request
from xprobe.collectors.session import (
    Birth,
    FinalReport,
    ForkRecorder,
    LiveStatus,
    ProcessListener,
    Session,
)
from xprobe.collectors.sink import Sink
from xprobe.common_notices import Tally, error_notice, process_left_out_notice
from xprobe.errors import XprobeError
from xprobe.events import Missed, Notice, Probe
from xprobe.missed import MissedLog
from xprobe.notices import NoticeCode
from xprobe.process_notices import combined
from xprobe.recording.processes import merging
from xprobe.recording.processes.new_children import NewChildren
from xprobe.selectors import Selector
from xprobe.target.process.process import Process
from xprobe.text import listing

# A new child gets no session for this long, because it may be about to exec or to end.
_SETTLE_S = 0.2


class PerProcessSession(Session, ProcessListener):
    """Acts as one session for a whole family of processes, and holds a session for each.

    A failure in one process is only a warning, unless no process is left.
    """

    def __init__(self, collector: Collector, request: Request) -> None:
        self._collector, self._request = collector, request
        # These are the selectors that have not been declined.
        self._selectors = list(request.selectors)
        # A session is live while its process runs. It is orphaned while it only records that
        # process's forks, and stopping until it has been drained. All closed ones are merged.
        self._live: dict[Process, Session] = {}
        self._orphaned: list[Session] = []
        self._stopping: list[Session] = []
        self._closed: merging.ClosedSessions | None = None
        self._refusals: dict[Session, dict[str, XprobeError]] = {}
        # A session that has also recorded forks is not here, as a warning may be about any of them.
        self._owners: WeakKeyDictionary[object, int] = WeakKeyDictionary()
        self._missed = MissedLog()
        self._new_children = NewChildren(
            request.processes, lambda: self._selectors, self._useful_in, self._missed, _SETTLE_S
        )
        # A new child that failed is tried again if it loads code, which takes its warning back.
        self._failed_children: dict[int, Notice] = {}
        self._warned_pids: Recent[int, None] = Recent()
        # What the session that is being resolved has declined. It counts only if that succeeds.
        self._declined_early: list[tuple[Sequence[Selector], Notice | None]] | None = None
        self._first_error: XprobeError | None = None
        self._notices: list[Notice] = []
        self._begun_ns = 0
        self._is_stopped = self._is_paused = self._is_suspended = False
        self._resolve_existing()

    def probes(self) -> Sequence[Probe]:
        return merging.merge_probes(self._all())

    def warnings(self) -> Sequence[Notice]:
        notices = list(self._notices)
        add_warnings(notices, self._failed_children.values())
        merged = merging.merge_warnings(self._all(), self._refusals, self._owners)
        if self._is_stopped:
            notices += merged + self._late_children_warning()
        else:
            # A count is not final until every process has given its own.
            notices += [notice for notice in merged if not isinstance(notice, Tally)]
        return combined(notices)

    def live_status(self) -> LiveStatus:
        return merging.merge_statuses(self._all())

    def arm(self) -> None:
        self._call_each(lambda session: session.arm())

    def start(self) -> None:
        self._call_each(lambda session: session.start())

    def suspend(self) -> None:
        self._is_suspended = True
        self._call_each(lambda session: session.suspend())

    def begin(self, now_ns: int) -> None:
        self._is_suspended, self._begun_ns = False, host_monotonic_ns()
        self._new_children.forget_unseen()
        self._call_each(lambda session: session.begin(now_ns))

    def pause(self) -> None:
        self._is_paused = True
        self._call_each(lambda session: session.pause())

    def resume(self, now_ns: int) -> None:
        self._is_paused = False
        self._call_each(lambda session: session.resume(now_ns))

    def drain(self, sink: Sink) -> bool:
        has_more = False
        for process, session in list(self._live.items()):
            with self._tolerating_failure(process):
                has_more |= session.drain(sink)
        for session in self._orphaned:
            has_more |= session.drain(sink)
        for session in list(self._stopping):
            if session.drain(sink):
                has_more = True
            else:
                self._retire(session)
        self._require_a_session()
        return has_more

    def stop(self) -> None:
        self._skip_recorded_forks()
        if self._request.children:
            self._new_children.look_for_unseen(is_last=True)
        self._new_children.stop()
        self._missed.close_all(host_monotonic_ns())
        self._is_stopped = True
        self._call_each(lambda session: session.stop())

    def missed_until(self, now_ns: int) -> list[Missed]:
        theirs = [gap for session in self._all() for gap in session.missed_until(now_ns)]
        return self._missed.until(now_ns) + theirs

    def final_report(self) -> FinalReport:
        report = merging.merge_reports(self._all(), self._refusals)
        return replace(report, missed=[*self._missed.records(), *report.missed])

    def close(self) -> None:
        with ExitStack() as stack:
            for session in [*self._running(), *self._stopping]:
                stack.callback(session.close)

    def take_births(self) -> dict[int, Birth]:
        births: dict[int, Birth] = {}
        for listener in self._listeners():
            births |= listener.take_births()
        return births

    def on_new_process(self, process: Process) -> None:
        self._new_children.add(process, host_monotonic_ns() - process.age_ns())
        # A fork may have run another program already.
        if recorder := self._recorder_of_fork(process.pid):
            recorder.on_new_code(process)

    def on_new_code(self, process: Process) -> None:
        session = self._live.get(process)
        listener = session or self._recorder_of_fork(process.pid)
        if isinstance(listener, ProcessListener):
            listener.on_new_code(process)
        if not self._request.children:
            return
        if isinstance(session, ForkRecorder) and session.has_lost_process():
            self._orphaned.append(self._live.pop(process))
        if process not in self._live:
            self._new_children.add(process, host_monotonic_ns())
        self._stop_idle_orphans()

    def on_process_exit(self, pid: int) -> None:
        if self._recorder_of_fork(pid):
            self._new_children.note_recorded(pid)
        self._new_children.note_exit(pid)
        if warning := self._failed_children.pop(pid, None):
            add_warnings(self._notices, [warning])
        self._missed.close(pid, host_monotonic_ns())
        for process in list(self._live):
            if process.pid == pid:
                self._orphaned.append(self._live.pop(process))
        for listener in self._listeners():
            listener.on_process_exit(pid)
        self._stop_idle_orphans()

    @progress.step("arming new children")
    def arm_new_children(self, wait: bool = False) -> None:
        """Arms a session in each child that has settled. With `wait`, it waits for all of them."""
        self._stop_idle_orphans()
        self._skip_recorded_forks()
        if wait:
            self._new_children.await_settling()
            self._skip_recorded_forks()
        for child, since_ns in self._new_children.take_settled():
            if texts := self._useful_in(child):
                with self._tolerating_failure(child, since_ns, texts):
                    self._arm_child(child, since_ns, texts)
            else:
                self._missed.close(child.pid, host_monotonic_ns())
        # A child that comes and goes while xprobe arms is no part of the recording.
        if self._request.children and self._begun_ns:
            self._new_children.look_for_unseen()

    def _all(self) -> list[Session]:
        closed = [self._closed] if self._closed else []
        return [*closed, *self._stopping, *self._running()]

    def _running(self) -> list[Session]:
        return [*self._live.values(), *self._orphaned]

    def _listeners(self) -> list[ProcessListener]:
        return [session for session in self._running() if isinstance(session, ProcessListener)]

    def _fork_recorders(self) -> list[ForkRecorder]:
        return [session for session in self._running() if isinstance(session, ForkRecorder)]

    def _recorder_of_fork(self, pid: int) -> ForkRecorder | None:
        return next((one for one in self._fork_recorders() if pid in one.recorded_forks()), None)

    def _skip_recorded_forks(self) -> None:
        for recorder in self._fork_recorders():
            for pid in recorder.recorded_forks():
                self._owners.pop(recorder, None)
                self._new_children.note_recorded(pid)

    def _stop_idle_orphans(self) -> None:
        for session in list(self._orphaned):
            if not (isinstance(session, ForkRecorder) and session.awaits_forks()):
                self._orphaned.remove(session)
                self._stopping.append(session)
                session.stop()

    def _retire(self, session: Session) -> None:
        """Closes a session that has been drained, and merges it with those closed before."""
        self._stopping.remove(session)
        session.close()
        merged: list[Session] = [self._closed, session] if self._closed else [session]
        self._closed = merging.ClosedSessions(merged, self._refusals, self._owners)
        self._refusals[self._closed] = self._refused_by_all(merged)
        for replaced in merged:
            self._refusals.pop(replaced, None)

    def _resolve_existing(self) -> None:
        """Resolves sessions for the targets, and for the descendants that have a use for one."""
        request = self._request
        useful = [process for process in request.descendants if self._has_use(process)]
        processes = [request.process, *request.others, *useful]
        for index, process in enumerate(processes):
            # A wrapper script is no failure when its children do the work.
            if request.launched or not useful or self._has_use(process):
                with _working_on(index, len(processes)), self._tolerating_failure(process):
                    self._resolve(process, request.launched)
        self._require_a_session()
        for error in self._refused_by_all(self._all()).values():
            raise error

    def _arm_child(self, child: Process, since_ns: int, texts: Sequence[str]) -> None:
        session = self._resolve(child, launched=False, is_late=not self._is_suspended)
        session.arm()
        if self._is_suspended:
            session.suspend()
        session.start()
        if self._is_paused:
            session.pause()
        self._failed_children.pop(child.pid, None)
        self._missed.add(child.pid, texts, since_ns, host_monotonic_ns())

    def _resolve(self, process: Process, launched: bool, is_late: bool = False) -> Session:
        """Resolves a live session for one process."""
        request = replace(
            self._request,
            process=process,
            selectors=list(self._selectors),
            decline=partial(self._on_decline, process),
            others=(),
            descendants=(),
            children=False,
            takes_forks=self._request.children,
            launched=launched,
            is_late=is_late,
        )
        try:
            session, declined = self._try_resolving(request)
        except XprobeError:
            # A C++ worker keeps its CUDA though it has no Python, and the other way round.
            refused = self._refused_selectors(request)
            rest = [selector for selector in request.selectors if selector not in refused]
            named = [selector for selector in rest if not selector.is_context]
            if not refused or not self._has_use(process, named):
                raise
            session, declined = self._try_resolving(replace(request, selectors=rest))
            self._refusals[session] = {selector.text: why for selector, why in refused.items()}
            for selector, why in refused.items():
                add_warnings(self._notices, [_left_out(process, selector.text, why)])
        self._live[process] = session
        if not launched:
            self._owners[session] = process.pid
        # An earlier attempt on this process may have failed.
        self._warned_pids.pop(process.pid, None)
        self._missed.close(process.pid, host_monotonic_ns())
        for selectors, warning in declined:
            self._on_decline(process, selectors, warning)
        return session

    def _try_resolving(
        self, request: Request
    ) -> tuple[Session, list[tuple[Sequence[Selector], Notice | None]]]:
        """Returns a session, and what it declined while it was being resolved."""
        declined = self._declined_early = []
        try:
            return self._collector.resolve(request), declined
        finally:
            self._declined_early = None

    def _refused_selectors(self, request: Request) -> dict[Selector, XprobeError]:
        """Finds the selectors that the process has no use for, and that fail even by themselves."""
        refused = {}
        for selector in request.selectors:
            if not self._has_use(request.process, [selector]):
                try:
                    session, _ = self._try_resolving(replace(request, selectors=[selector]))
                    session.close()
                except XprobeError as error:
                    refused[selector] = error
        return refused

    def _refused_by_all(self, sessions: Sequence[Session]) -> dict[str, XprobeError]:
        first, *rest = (self._refusals.get(session, {}) for session in sessions)
        return {text: why for text, why in first.items() if all(text in other for other in rest)}

    def _on_decline(
        self, process: Process, selectors: Sequence[Selector], warning: Notice | None
    ) -> None:
        """Passes on what the first session declines, and warns of what a later one does.

        The next collector would record the selectors in every process, so one process decides.
        """
        if self._declined_early is not None:
            self._declined_early.append((selectors, warning))
            return
        selectors = [selector for selector in selectors if selector in self._selectors]
        if not selectors or process not in self._live:
            return
        if self._live[process] is self._all()[0]:
            self._selectors = [one for one in self._selectors if one not in selectors]
            self._request.decline(selectors, warning)
            return
        texts = [selector.text for selector in selectors]
        why = "It must be collected in another way there: record that process by itself."
        add_warnings(self._notices, [process_left_out_notice(process.pid, listing(texts), why)])
        self._note_left_out(process, texts)

    def _useful_in(self, process: Process) -> list[str]:
        """Returns the texts of the selectors that could fire in a process."""
        examples = {selector.kind: selector for selector in self._selectors}
        kinds = {kind for kind, example in examples.items() if self._has_use(process, [example])}
        return [selector.text for selector in self._selectors if selector.kind in kinds]

    def _has_use(self, process: Process, selectors: Sequence[Selector] | None = None) -> bool:
        if selectors is None:
            selectors = self._request.selectors
        try:
            return bool(selectors) and self._collector.is_of_use_in(process, selectors)
        except XprobeError:
            return False

    def _late_children_warning(self) -> list[Notice]:
        """Warns of the children that were missed for a while, unless another warning names them."""
        texts = [
            text
            for missed in self.final_report().missed
            if missed.pid not in self._warned_pids and missed.end_ns > self._begun_ns
            for text in missed.selectors
        ]
        if not texts:
            return []
        message = (
            f"{listing(list(dict.fromkeys(texts)))} was not recorded in some children from their "
            "start, so their first events may be missing, and all those of a brief one."
        )
        if self._collector.loads_code:
            message += " Under `-- COMMAND` none are."
        return [Notice(code=NoticeCode.PROBED_LATE, message=message)]

    def _call_each(self, step: Callable[[Session], None]) -> None:
        live = list(self._live.items())
        for index, (process, session) in enumerate(live):
            with _working_on(index, len(live)), self._tolerating_failure(process):
                step(session)
        for session in self._orphaned:
            step(session)
        self._require_a_session()

    @contextmanager
    def _tolerating_failure(
        self, process: Process, since_ns: int | None = None, texts: Sequence[str] = ()
    ) -> Iterator[None]:
        """Drops a process's session if the block fails, and notes what is missed as a result.

        For a new child, `since_ns` is when it appeared, and `texts` are what could fire in it.
        """
        try:
            with process.reporting_exit():
                yield
        except XprobeError as error:
            self._first_error = self._first_error or error
            if session := self._live.pop(process, None):
                self._refusals.pop(session, None)
                session.close()
            # A fork may have joined its parent's session while xprobe was trying to reach it.
            if self._recorder_of_fork(process.pid):
                return
            # A child that has run another program is tried again for that one.
            has_moved_on = since_ns is not None and (
                is_starting(process) or not self._has_use(process)
            )
            if process.has_exited():
                self._missed.add(process.pid, texts, since_ns or 0, host_monotonic_ns())
            elif not has_moved_on:
                all_texts = dict.fromkeys(selector.text for selector in self._request.selectors)
                warning = _left_out(process, listing(list(all_texts)), error)
                if since_ns is None:
                    add_warnings(self._notices, [warning])
                else:
                    self._failed_children[process.pid] = warning
                self._note_left_out(process, texts or self._useful_in(process), since_ns)

    def _note_left_out(
        self, process: Process, texts: Sequence[str], since_ns: int | None = None
    ) -> None:
        self._warned_pids[process.pid] = None
        self._missed.open(process.pid, texts, since_ns or host_monotonic_ns())

    def _require_a_session(self) -> None:
        if not self._all():
            assert self._first_error
            raise self._first_error


def _working_on(index: int, total: int) -> AbstractContextManager[None]:
    return progress.step(progress.nth("process", index, total))


def _left_out(process: Process, what: str, error: XprobeError) -> Notice:
    return process_left_out_notice(process.pid, what, error_notice(error).message)
