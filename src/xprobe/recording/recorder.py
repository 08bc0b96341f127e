"""One recording: arm, write the header, drain until something ends it, write the footer."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Protocol

from xprobe.capture.writing.writer import CaptureWriter
from xprobe.collectors.bounded import add_warnings
from xprobe.collectors.protocol import NeverReached
from xprobe.errors import Code, XprobeError, usage_error
from xprobe.events import Footer, Header, Missed, Notice, Summary
from xprobe.missed import total_ns
from xprobe.notices import NoticeCode
from xprobe.recording.framing import make_footer, make_header
from xprobe.recording.options import Options
from xprobe.recording.outcomes import PROVISIONAL_WARNINGS, summaries_of
from xprobe.recording.pipeline.pipeline import Pipeline
from xprobe.recording.plan import Plan
from xprobe.recording.processes.family import Family
from xprobe.recording.processes.follower import Follower
from xprobe.recording.processes.launch import Command
from xprobe.recording.signals import StopSignals
from xprobe.target.linux import trim_heap
from xprobe.target.process.process import Process
from xprobe.text import listing
from xprobe.units import format_duration

_TICK_S = 0.02
_FLUSH_S = 0.25
_CENSUS_S = 1.0
# Large buffers come and go between lasting small blocks, which spreads the heap without end.
_TRIM_S = 3.0
# Of draining, while a new child may be waiting for its probes.
_LONGEST_TURN_S = 0.25


class Observer(Protocol):
    def injecting(self, pids: list[int], children: bool, warnings: list[Notice]) -> None: ...

    def armed(self, header: Header) -> None: ...

    def progress(self, elapsed_s: float, events: int, dropped: int) -> None: ...

    def warn(self, notice: Notice) -> None: ...


@dataclass(frozen=True)
class Recording:
    header: Header
    footer: Footer
    duration_ns: int
    summaries: list[Summary]
    signalled: signal.Signals | None
    # A selector that was waiting for its binary never resolved. The capture is still complete.
    failure: XprobeError | None


def record(
    target: Sequence[Process] | Command,
    options: Options,
    open_capture: Callable[[], CaptureWriter],
    observer: Observer,
) -> Recording:
    """The capture is opened only once all is armed, so a failure leaves an older one alone."""
    command = target if isinstance(target, Command) else None
    targets = [target.process] if isinstance(target, Command) else target
    if any(each.pid == os.getpid() for each in targets):
        raise usage_error("xprobe cannot record itself.", "Give the pid of another process.")
    family = Family(targets, bool(command) if options.children is None else options.children)
    plan = Plan(family, options, command.environment if command else None)
    follower = Follower(family, plan, command)
    with StopSignals() as signals, closing(plan):
        if plan.needs_injection():
            observer.injecting([each.pid for each in targets], family.follows, plan.warnings())
        plan.arm()
        follower.arm_latecomers()
        plan.begin()
        family.first_living_target().require_alive()
        if signals.received and command:
            raise KeyboardInterrupt
        with closing(open_capture()) as writer:
            return _Recorder(family, command, options, plan, writer, observer).run(
                follower, signals
            )


class _Recorder:
    def __init__(
        self,
        family: Family,
        command: Command | None,
        options: Options,
        plan: Plan,
        writer: CaptureWriter,
        observer: Observer,
    ) -> None:
        self._family, self._command, self._options = family, command, options
        self._plan, self._writer, self._observer = plan, writer, observer
        self._pipeline = Pipeline(family, options, plan, writer)
        self._totals, self._schedule = self._pipeline.totals, self._pipeline.schedule
        self._failure: XprobeError | None = None
        self._warnings: list[Notice] = []
        self._leaderless: set[int] = set()
        windows = self._schedule.windows if self._schedule else None
        self._header = make_header(family, options, plan, windows)

    def run(self, follower: Follower, signals: StopSignals) -> Recording:
        self._writer.write(self._header.line())
        self._take_census()
        self._writer.flush()
        self._observer.armed(self._header)
        self._pass_on_warnings()
        started = time.monotonic_ns()
        try:
            if self._command:
                self._command.start()
            reason = self._collect(started, follower, signals)
        except XprobeError as error:
            # What the other collectors gathered is still worth a footer.
            if error.code != Code.WRITE_FAILED:
                self._warn([Notice.of(error)])
                with suppress(XprobeError):
                    self._stop()
                self._write_footer("error")
            raise
        duration_ns = time.monotonic_ns() - started
        self._stop()
        sessions = self._plan.sessions.values()
        failure = next(filter(None, (session.failure() for session in sessions)), self._failure)
        self._warn([Notice.of(failure)] if failure else [])
        failure = failure or (None if self._totals.events else self._plan.why_empty())
        self._warn(self._silences() + follower.warnings())
        self._warn(self._command.death() if self._command and not signals.received else [])
        summaries = summaries_of(sessions) if self._options.aggregate else []
        footer = self._write_footer(reason)
        return Recording(self._header, footer, duration_ns, summaries, signals.received, failure)

    def _collect(self, started_ns: int, follower: Follower, signals: StopSignals) -> str:
        flush_at = census_at = follow_at = 0.0
        trim_at = _TRIM_S
        while True:
            if self._schedule:
                self._schedule.keep(self._plan.tell)
            busy = self._pipeline.drain()
            elapsed_ns = time.monotonic_ns() - started_ns - self._plan.held_ns()
            reason = self._reason_to_stop(elapsed_ns, signals)
            if (began := time.monotonic()) >= follow_at or reason or not busy:
                follower.check(is_last=bool(reason))
                # A process that has ended may have left a fork behind, as a daemon does.
                if reason == "target_exit":
                    reason = self._reason_to_stop(elapsed_ns, signals)
                # The rings fill while new children are seen to, so a backlog then gets as long.
                follow_at = (now := time.monotonic()) + min(now - began, _LONGEST_TURN_S)
            self._write_descriptions()
            if reason:
                return reason
            self._take_over()
            if (elapsed_s := elapsed_ns / 1e9) >= census_at:
                census_at = elapsed_s + _CENSUS_S
                self._take_census()
            if elapsed_s >= trim_at:
                trim_at = elapsed_s + _TRIM_S
                trim_heap()
            if elapsed_s >= flush_at:
                flush_at = elapsed_s + _FLUSH_S
                self._writer.flush()
                self._pass_on_warnings()
                self._check_main_thread()
                count = self._pipeline.counts()[0]
                self._observer.progress(elapsed_s, count, self._totals.dropped.total())
            if not busy:
                left_s = ((self._options.duration_ns or 2**62) - elapsed_ns) / 1e9
                follower.sleep(min(_TICK_S, left_s))

    def _take_over(self) -> None:
        try:
            self._plan.take_over(is_armed=True)
        except XprobeError as error:
            self._failure = None if error.code == Code.TARGET_EXITED else error
        self._pipeline.connect()

    def _reason_to_stop(self, elapsed_ns: int, signals: StopSignals) -> str | None:
        options, (events, samples) = self._options, self._pipeline.counts()
        if options.samples and samples >= options.samples:
            return "samples"
        if options.max_events and events >= options.max_events:
            return "max_events"
        if signals.received:
            return "signal"
        awaited = [self._command.process] if self._command else self._family.processes()
        if all(each.has_exited() for each in awaited):
            return "target_exit"
        if self._schedule and self._schedule.is_over():
            return "windows"
        return "duration" if options.duration_ns and elapsed_ns >= options.duration_ns else None

    def _stop(self) -> None:
        self._plan.stop()
        self._warn(self._pipeline.finish())
        self._take_census(rename=True)

    def _silences(self) -> list[Notice]:
        missed = self._plan.missed()
        notices = [_allowing_for(missed, each) for each in self._pipeline.silences()]
        is_silent = any(notice.code == NoticeCode.PROBE_NEVER_FIRED for notice in notices)
        family = self._family
        if is_silent and self._options.children is None and not family.follows:
            pids = [str(each.pid) for each in family.targets if each.has_had_children()]
            message = (
                f"The children of process {listing(pids)} were not recorded. If they do the work, "
                "add --children."
            )
            notices += [Notice(code=NoticeCode.CHILDREN_NOT_FOLLOWED, message=message)] * bool(pids)
        return notices

    def _check_main_thread(self) -> None:
        """Twice running, since at any exit the main thread may go a moment before the rest."""
        if not any(each.needs_main_thread() for each in self._plan.sessions.values()):
            return
        before = self._leaderless
        self._leaderless = {p.pid for p in self._family.processes() if p.has_lost_main_thread()}
        for pid in sorted(before & self._leaderless):
            message = (
                f"The main thread of process {pid} has exited, while others run on. The kernel "
                "scopes function and USDT probes by that thread, so their events may be missing "
                "from then on."
            )
            kept = list(self._warnings)
            add_warnings(kept, [Notice(code=NoticeCode.MAIN_THREAD_EXITED, message=message)])
            self._warn(kept)

    def _take_census(self, rename: bool = False) -> None:
        for pid in self._family.members:
            self._family.describe(pid, rename)
        self._write_descriptions()

    def _write_descriptions(self) -> None:
        for record in self._family.take_records():
            self._writer.write(record.line())

    def _pass_on_warnings(self) -> None:
        """One that may yet be taken back is shown, and is kept only if it holds at the end."""
        for notice in self._plan.warnings():
            if notice.code in (*PROVISIONAL_WARNINGS, NoticeCode.PROCESS_LEFT_OUT):
                self._observer.warn(notice)
            else:
                self._warn([notice])

    def _warn(self, notices: list[Notice]) -> None:
        for notice in notices:
            if notice not in self._warnings and notice not in self._header.warnings:
                self._warnings.append(notice)
                self._observer.warn(notice)

    def _write_footer(self, reason: str) -> Footer:
        self._warn(self._plan.warnings())
        status = self._command.exit_status() if self._command else None
        footer = make_footer(self._header, self._plan, self._totals, reason, status, self._warnings)
        self._writer.write(footer.line())
        return footer


def _allowing_for(missed: list[Missed], silence: Notice) -> Notice:
    """What never fired may have run in a process that was not being recorded."""
    gap_ns = total_ns(each for each in missed if silence.selector in each.selectors)
    if (
        silence.code != NoticeCode.PROBE_NEVER_FIRED
        or isinstance(silence, NeverReached)
        or not gap_ns
    ):
        return silence
    what = listing(silence.names) if silence.names else silence.selector
    message = (
        f"{what} gave no event, but may have run in processes that went unrecorded, for "
        f"{format_duration(gap_ns)} in all."
    )
    return silence.model_copy(update={"message": message})
