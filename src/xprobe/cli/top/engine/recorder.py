"""Records for the view. To time one more function, it ends its recording and begins another."""

import os
import select
import signal
import time
import traceback
from multiprocessing.connection import Connection

from xprobe import progress
from xprobe.cli.output import Output
from xprobe.cli.progress_line import ProgressLine
from xprobe.cli.top.engine.outbox import Outbox, leave_terminal
from xprobe.cli.top.engine.reporter import Reporter
from xprobe.cli.top.engine.uses import program_name
from xprobe.cli.top.job import Job
from xprobe.cli.top.messages import TICK_NS, Armed, Ended, Failure, Note, Save, Saved, Stop, Time
from xprobe.collectors.bounded import Recent
from xprobe.errors import Code, XprobeError
from xprobe.events import Header, Notice
from xprobe.process_notices import pids_of
from xprobe.recording.following import Following
from xprobe.recording.recorder import record
from xprobe.recording.target import attach_to
from xprobe.render.status import RecordingStatus
from xprobe.target.process.process import Process
from xprobe.text import listing

# Each second has at most so many rows, counting those of each process.
MOST_ROWS = 2000


def serve_recordings(view: Connection, job: Job, output: Output) -> None:
    outbox = Outbox(view)
    try:
        # The line is seen only until the view opens.
        with progress.reported_to(ProgressLine()):
            _Recorder(view, outbox, job, output).run()
    finally:
        outbox.close()


class _Status(RecordingStatus):
    """Prints how arming goes until the view opens, and from then on tells the view."""

    def __init__(self, output: Output, outbox: Outbox) -> None:
        super().__init__(output.stderr, output.is_live, show_warnings=False)
        self._outbox = outbox
        self._told: Recent[object, None] = Recent()
        self.has_view = False
        self.next_armed: Armed | None = None

    def injecting(self, pids: list[int], children: bool, warnings: list[Notice]) -> None:
        super().injecting(pids, children, warnings)
        if self.has_view:
            text = (
                f"Injected the agent into process {listing([*map(str, pids)])} with ptrace. It "
                "stays loaded, and idle, afterwards; --no-inject forbids this."
            )
            self._outbox.put(Note(text, is_lasting=True))

    def armed(self, header: Header) -> None:
        super().armed(header)
        self.clear()
        leave_terminal()
        self.has_view = True
        assert self.next_armed
        self._outbox.put(self.next_armed)
        self.next_armed = None

    def progress(self, elapsed_s: float, events: int, dropped: int) -> None:
        """Does nothing, as the ticks say more."""

    def warn(self, notice: Notice) -> None:
        super().warn(notice)
        if (told := (notice.message, *pids_of(notice))) not in self._told:
            self._told[told] = None
            self._outbox.put(notice)


class _Recorder:
    """Runs one recording after another, and takes the view's commands between their drains."""

    def __init__(self, view: Connection, outbox: Outbox, job: Job, output: Output) -> None:
        self._view, self._outbox, self._job = view, outbox, job
        self._commands = select.poll()
        self._commands.register(view, select.POLLIN)
        self._status = _Status(output, outbox)
        self._reporter: Reporter | None = None
        # The first are being recorded, and the second are to be.
        self._timed: tuple[str, ...] = ()
        self._wanted: tuple[str, ...] = ()
        self._must_stop = False
        self._deadline_ns: int | None = None

    def run(self) -> None:
        try:
            ended = Ended(self._record_until_end())
        except KeyboardInterrupt:
            ended = Ended("signal")
        except Exception as error:
            if os.environ.get("XPROBE_DEBUG"):
                traceback.print_exc()
            ended = Ended("error", Failure.of(error))
        self._status.clear()
        self._outbox.put(ended)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # What was recorded can still be saved.
        while not self._must_stop:
            self._take_command()

    def _record_until_end(self) -> str:
        """Returns the reason for which the last recording ended."""
        while True:
            before, self._timed = self._timed, self._wanted
            try:
                reason = self._record()
            except XprobeError as error:
                if error.is_target_gone and self._status.has_view:
                    return "target_exit"
                if not (added := [text for text in self._timed if text not in before]):
                    raise
                # A function that cannot be timed must not end the view of the rest.
                why = " ".join([error.message, *error.hints[:1]])
                self._outbox.put(Note(f"Cannot time {listing(added)}: {why}", is_lasting=True))
                self._wanted = before
            else:
                if reason != "stopped":
                    return reason
            if self._must_stop:
                return "stopped"
            if self._is_time_up():
                return "duration"

    def _record(self) -> str:
        job = self._job
        living = [Process(one.pid, one.start_time) for one in job.processes if not one.has_exited()]
        if not living:
            raise XprobeError(Code.TARGET_EXITED, "The process has exited.")
        reporter = self._reporter = Reporter(job, self._timed, self._outbox)
        following = Following(
            interval_ns=TICK_NS,
            # The user is waiting for the first figures.
            head_start_ns=TICK_NS // 2,
            on_interval=reporter.on_interval,
            is_done=self._is_done,
            on_events=reporter.on_events,
            # A ring that the user has sized may be too small for that.
            may_doze=not job.recording.buffer_size,
            most_groups=MOST_ROWS,
        )
        target = attach_to(living, job.options(self._timed, following))
        reporter.family = target.family
        self._status.next_armed = Armed(self._timed, program_name(living[0].command()))
        recording = record(target, reporter.open_capture, self._status)
        assert recording.footer.stop_reason
        return recording.footer.stop_reason

    def _is_done(self) -> bool:
        while not self._must_stop and self._commands.poll(0):
            self._take_command()
        assert self._reporter
        self._wanted = tuple(text for text in self._wanted if text not in self._reporter.too_costly)
        return self._is_time_up() or self._must_stop or self._wanted != self._timed

    def _is_time_up(self) -> bool:
        """Applies `--duration` to all the recordings together. The first call starts the clock."""
        if not self._job.duration_ns:
            return False
        self._deadline_ns = self._deadline_ns or time.monotonic_ns() + self._job.duration_ns
        return time.monotonic_ns() >= self._deadline_ns

    def _take_command(self) -> None:
        try:
            command = self._view.recv()
        except (EOFError, OSError):
            command = Stop()
        if isinstance(command, Time):
            self._wanted = command.timed
        elif isinstance(command, Save):
            self._outbox.put(Saved(None), self._reporter.all_recent() if self._reporter else None)
        else:
            self._must_stop = True
