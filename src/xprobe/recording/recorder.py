"""Runs one recording: arms it, writes the header, drains until it ends, and writes the footer."""

import select
import signal
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Protocol

from xprobe.capture.writing.writer import CaptureWriter
from xprobe.collectors.bounded import add_warnings, merge_summaries
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.session import FinalReport
from xprobe.common_notices import error_notice
from xprobe.errors import Code, XprobeError
from xprobe.events import Footer, Header, Notice, PairCounts, Summary
from xprobe.notices import NoticeCode
from xprobe.recording import caveats
from xprobe.recording.framing import interim_footer, make_footer, make_header, missed_times
from xprobe.recording.pipeline.pipeline import Pipeline
from xprobe.recording.processes.merging import PROVISIONAL_WARNINGS
from xprobe.recording.sessions import Sessions
from xprobe.recording.signals import StopSignals
from xprobe.recording.target import Target
from xprobe.recording.watcher import ProcessWatcher
from xprobe.target.linux import trim_heap

_TICK_S = 0.02
# Waking up costs more than a light load does, so a recording that may run for hours sleeps longer
# after a turn that took little time. That is not so where a new child could be waiting.
_LONG_TICK_S, _LIGHT_TURN_S = 0.08, 0.01
_FLUSH_EVERY_S = 0.25
_DESCRIBE_EVERY_S = 1.0
# Large buffers come and go between lasting small blocks, so the heap would grow without end.
_TRIM_EVERY_S = 3.0
# Draining a backlog delays the next look for new children by at most this.
_LONGEST_TURN_S = 0.25


class Observer(Protocol):
    """Shows the user how a recording is going."""

    def injecting(self, pids: list[int], children: bool, warnings: list[Notice]) -> None: ...

    def armed(self, header: Header) -> None: ...

    def progress(self, elapsed_s: float, events: int, dropped: int) -> None: ...

    def warn(self, notice: Notice) -> None: ...


@dataclass(frozen=True)
class Recording:
    """Describes a recording that has ended."""

    header: Header
    footer: Footer
    duration_ns: int
    # `--aggregate` has kept these in place of events.
    summaries: list[Summary]
    pair_counts: PairCounts
    # The signal that ended it, if one did.
    signalled: signal.Signals | None
    # Why a selector could not be recorded after all. The capture is still complete.
    failure: XprobeError | None


def record(
    target: Target, open_capture: Callable[[], CaptureWriter], observer: Observer
) -> Recording:
    """Records a target until something ends the recording.

    The capture is opened only once everything is armed, so a failure leaves an older one alone.
    """
    family, command = target.family, target.command
    sessions = Sessions(target.plan, family, command.environment if command else None)
    watcher = ProcessWatcher(family, sessions)
    with StopSignals() as signals, closing(sessions):
        if any(status.needs_injection for status in sessions.statuses()):
            pids = [process.pid for process in family.targets]
            observer.injecting(pids, family.follows_children, sessions.warnings())
        sessions.arm()
        if not command:
            watcher.arm_early_children()
        sessions.begin()
        family.first_living_target().require_alive()
        if signals.received and command:
            raise KeyboardInterrupt
        with (
            closing(open_capture()) as writer,
            closing(_Recorder(target, sessions, watcher, signals, writer, observer)) as recorder,
        ):
            return recorder.run()


class _Timer:
    """Says when a periodic job is due."""

    def __init__(self, period_s: float, first_s: float = 0.0) -> None:
        self._period_s, self._due_s = period_s, first_s

    def is_due(self, now_s: float) -> bool:
        if now_s < self._due_s:
            return False
        self._due_s = now_s + self._period_s
        return True


class _Recorder:
    """Writes the capture of sessions that are armed."""

    def __init__(
        self,
        target: Target,
        sessions: Sessions,
        watcher: ProcessWatcher,
        signals: StopSignals,
        writer: CaptureWriter,
        observer: Observer,
    ) -> None:
        self._family, self._command = target.family, target.command
        self._options = target.plan.options
        self._sessions, self._watcher, self._signals = sessions, watcher, signals
        self._writer, self._observer = writer, observer
        self._pipeline = Pipeline(self._family, self._options, sessions, writer)
        self._totals, self._schedule = self._pipeline.totals, self._pipeline.schedule
        self._fallback_failure: XprobeError | None = None
        self._warnings: list[Notice] = []
        self._without_main_thread: set[int] = set()
        windows = self._schedule.windows if self._schedule else None
        self._header = make_header(self._family, self._options, sessions, windows)
        self._following, self._intervals = self._options.following, self._pipeline.intervals
        if self._intervals:
            self._intervals.begin(self._header)

    def run(self) -> Recording:
        self._writer.write(self._header.line())
        self._describe_processes()
        self._writer.flush()
        self._observer.armed(self._header)
        self._pass_on_warnings()
        self._warn(caveats.samples_ignore_where(self._options))
        started_ns = time.monotonic_ns()
        reason = None
        try:
            if self._command:
                self._command.start()
            reason = self._collect(started_ns)
            duration_ns = time.monotonic_ns() - started_ns
            self._stop()
        except XprobeError as error:
            # What the other collectors gathered is still worth a footer.
            if error.code != Code.WRITE_FAILED:
                self._warn([error_notice(error)])
                # With a reason, it was stopping that failed.
                if not reason:
                    with suppress(XprobeError):
                        self._stop()
                self._write_footer("error", self._sessions.final_reports().values())
            raise
        return self._finish(reason, duration_ns)

    def close(self) -> None:
        self._pipeline.close()

    def _collect(self, started_ns: int) -> str:
        """Drains the sessions until the recording must end, and returns the reason."""
        describing, flushing = _Timer(_DESCRIBE_EVERY_S), _Timer(_FLUSH_EVERY_S)
        trimming = _Timer(_TRIM_EVERY_S, first_s=_TRIM_EVERY_S)
        watch_at, woke_at = 0.0, time.monotonic()
        while True:
            if self._schedule:
                if opening_ns := self._schedule.opening(host_monotonic_ns()):
                    self._sessions.announce_opening(opening_ns)
                self._schedule.pause_or_resume(self._sessions.call_each)
            has_backlog = self._pipeline.drain()
            held_ns = sum(status.held_ns for status in self._sessions.statuses())
            elapsed_ns = time.monotonic_ns() - started_ns - held_ns
            elapsed_s = elapsed_ns / 1e9
            # This comes before the watcher's check, which may then see any exec that it has shown.
            if describing.is_due(elapsed_s):
                self._family.describe_all()
            else:
                self._family.describe_due()
            reason = self._reason_to_stop(elapsed_ns)
            began = time.monotonic()
            if reason or not has_backlog or began >= watch_at:
                self._watcher.check(is_last=bool(reason))
                # A process that has ended may have left a fork behind, as a daemon does.
                if reason == "target_exit":
                    reason = self._reason_to_stop(elapsed_ns)
                # Buffers fill while children are armed, so a backlog then gets as long to drain.
                now = time.monotonic()
                watch_at = now + min(now - began, _LONGEST_TURN_S)
            self._write_descriptions()
            if reason:
                return reason
            self._arm_fallbacks()
            if self._intervals:
                self._intervals.pass_on_due(self._footer_so_far)
            if trimming.is_due(elapsed_s):
                trim_heap()
            if flushing.is_due(elapsed_s):
                self._flush(elapsed_s)
            if not has_backlog:
                self._sleep(elapsed_ns, turn_s=time.monotonic() - woke_at)
                woke_at = time.monotonic()

    def _reason_to_stop(self, elapsed_ns: int) -> str | None:
        options = self._options
        events, counted = self._pipeline.counts()
        if options.samples and counted >= options.samples:
            return "samples"
        if options.max_events and events >= options.max_events:
            return "max_events"
        if self._signals.received:
            return "signal"
        if self._following and self._following.is_done():
            return "stopped"
        awaited = [self._command.process] if self._command else self._family.processes()
        if all(process.has_exited() for process in awaited):
            return "target_exit"
        if self._schedule and self._schedule.is_over():
            return "windows"
        if options.duration_ns and elapsed_ns >= options.duration_ns:
            return "duration"
        if options.enough and options.enough.is_reached(elapsed_ns, events, counted):
            return "enough"
        return None

    def _arm_fallbacks(self) -> None:
        try:
            self._sessions.arm_fallbacks()
        except XprobeError as error:
            self._fallback_failure = None if error.code == Code.TARGET_EXITED else error
        self._pipeline.connect()

    def _flush(self, elapsed_s: float) -> None:
        """Makes the capture readable up to now, and brings the user up to date."""
        self._writer.flush()
        self._pass_on_warnings()
        self._check_main_threads()
        events, _ = self._pipeline.counts()
        self._observer.progress(elapsed_s, events, self._totals.dropped.total())

    def _sleep(self, elapsed_ns: int, turn_s: float) -> None:
        """Sleeps for a tick, or less if the duration ends or a session has urgent work."""
        may_doze = self._following and self._following.may_doze and turn_s < _LIGHT_TURN_S
        seconds = _LONG_TICK_S if may_doze and not self._family.follows_children else _TICK_S
        if self._options.duration_ns:
            seconds = min(seconds, max(self._options.duration_ns - elapsed_ns, 0) / 1e9)
        poller = select.poll()
        for status in self._sessions.statuses():
            if status.wakeup_fd is not None:
                poller.register(status.wakeup_fd, select.POLLIN)
        poller.poll(seconds * 1000)

    def _stop(self) -> None:
        # Stopping can take long, and that time must not look like an interval with no spans.
        if self._intervals:
            self._sessions.interval.last_ns = host_monotonic_ns()
        self._sessions.stop()
        self._warn(self._pipeline.finish())
        self._describe_processes(rename=True)

    def _finish(self, reason: str, duration_ns: int) -> Recording:
        """Gives the last warnings and writes the footer, once the sessions have been drained."""
        by_name = self._sessions.final_reports()
        reports = by_name.values()
        failures = [*(report.failure for report in reports), self._fallback_failure]
        failure = next(filter(None, failures), None)
        if failure:
            self._warn([error_notice(failure)])
        elif not self._totals.events:
            # If the rest of the overview gave nothing, the lack of privilege is the real outcome.
            failure = self._sessions.denied_permission()
        self._warn(self._never_fired(by_name))
        if self._command:
            if self._command.process.has_exited() and self._family.descendants():
                self._warn([caveats.children_outlived()])
            if not self._signals.received:
                self._warn(self._command.death_warnings())
        summaries, pair_counts = [], PairCounts()
        if aggregates := self._pipeline.aggregates:
            summaries, pair_counts = aggregates.summaries, aggregates.pair_counts
        elif self._options.aggregate:
            summaries = [summary for report in reports for summary in report.summaries]
        footer = self._write_footer(reason, reports)
        if self._intervals:
            self._intervals.pass_on_rest(self._footer_so_far, footer)
        return Recording(
            header=self._header,
            footer=footer,
            duration_ns=duration_ns,
            summaries=merge_summaries(summaries),
            pair_counts=pair_counts,
            signalled=self._signals.received,
            failure=failure,
        )

    def _footer_so_far(self) -> Footer:
        return interim_footer(self._header, self._sessions, self._warnings)

    def _never_fired(self, reports: Mapping[str, FinalReport]) -> list[Notice]:
        """Returns the warnings about named selectors that gave no event."""
        if self._options.finds_unit:
            return []
        gaps = (gap for report in reports.values() for gap in report.missed)
        missed = missed_times(self._sessions, gaps, self._sessions.named_texts())
        notices = [
            caveats.allowing_for_missed(notice, missed)
            for notice in self._pipeline.never_fired(reports)
        ]
        could_follow = self._options.children is None and not self._family.follows_children
        if could_follow and any(one.code == NoticeCode.PROBE_NEVER_FIRED for one in notices):
            notices += caveats.children_not_followed(self._family)
        return notices

    def _check_main_threads(self) -> None:
        """Warns of a process that runs on without its main thread, if probes depend on that.

        It must be seen twice in a row, as at any exit that thread may go just before the rest.
        """
        if not any(status.needs_main_thread for status in self._sessions.statuses()):
            return
        before = self._without_main_thread
        self._without_main_thread = {
            process.pid for process in self._family.processes() if process.has_lost_main_thread()
        }
        pids = sorted(before & self._without_main_thread)
        limited = list(self._warnings)
        add_warnings(limited, map(caveats.main_thread_exited, pids))
        self._warn(limited)

    def _describe_processes(self, rename: bool = False) -> None:
        self._family.describe_all(rename)
        self._write_descriptions()

    def _write_descriptions(self) -> None:
        for description in self._family.take_records():
            self._writer.write(description.line())

    def _pass_on_warnings(self) -> None:
        """Shows the sessions' warnings. One that may be taken back is not yet kept."""
        for notice in self._sessions.warnings():
            if notice.code in (*PROVISIONAL_WARNINGS, NoticeCode.PROCESS_LEFT_OUT):
                self._observer.warn(notice)
            else:
                self._warn([notice])

    def _warn(self, notices: list[Notice]) -> None:
        """Shows each new warning, and keeps it for the footer."""
        for notice in notices:
            if notice not in self._warnings and notice not in self._header.warnings:
                self._warnings.append(notice)
                self._observer.warn(notice)

    def _write_footer(self, reason: str, reports: Collection[FinalReport]) -> Footer:
        self._warn(self._sessions.warnings())
        status = self._command.exit_status() if self._command else None
        footer = make_footer(
            self._header, self._sessions, reports, self._totals, reason, status, self._warnings
        )
        self._writer.write(footer.line())
        return footer
