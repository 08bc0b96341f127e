"""Gives the commands that record their target, their output file and their exit status."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import TracebackType
from typing import Self

from xprobe import quick_exit
from xprobe.capture.writing.claims import Claim, claim
from xprobe.capture.writing.outputs import STDOUT_LABEL, ReaderGone, is_stream, require_reader
from xprobe.capture.writing.writer import CaptureWriter
from xprobe.cli import STARTED_NS
from xprobe.cli.flags import distinct_pids
from xprobe.cli.output import Output
from xprobe.cli.recording_flags import RecordingFlags
from xprobe.errors import Code, XprobeError, usage_error
from xprobe.events import Notice
from xprobe.recording.options import Options
from xprobe.recording.recorder import Recording, record
from xprobe.recording.target import attach_to, launch
from xprobe.render.status import RecordingStatus
from xprobe.target.process.identity import rank_of
from xprobe.target.process.process import Process

_RUNS_ON = "Recording has ended. Waiting for the command, which runs on."


class LiveTarget:
    """Holds a target for the length of a `with` block, and then waits for a launched command."""

    def __init__(
        self,
        output: Output,
        options: Options,
        given: RecordingFlags,
        command: list[str] | None,
        *,
        owns_stdout: bool,
        show_warnings: bool,
    ) -> None:
        # From here on a signal ends the recording in good order, and xprobe goes on.
        quick_exit.disable()
        if bool(given.pid) == bool(command):
            raise usage_error(
                "Give one target: --pid PID, or a command after `--`.",
                "For example: xprobe trace -e syscall:read -- cat README.md",
            )
        pids = distinct_pids(given.pid, given.start_time)
        if given.builtins and not command:
            raise usage_error("--builtins is for a command after `--`.", "Leave it out.")
        # A launched command writes to the same terminal, and would tear a status line.
        live = output.is_live and not command
        self.status = RecordingStatus(output.stderr, live, show_warnings, self.ranks_by_pid)
        self.output, self.options = output, options
        self.exit_status = 0
        self._recording: Recording | None = None
        self._claim: Claim | None = None
        if command:
            self._target = launch(command, options, stdout_to_stderr=owns_stdout)
        else:
            self._target = attach_to([Process(pid, given.start_time) for pid in pids], options)
        self._command = self._target.command
        self.process = self._target.family.targets[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        quick_exit.disable()
        if self._claim:
            os.close(self._claim.fd)
        if isinstance(error, XprobeError) and self.file_warnings:
            warnings = [notice.model_dump(exclude_none=True) for notice in self.file_warnings]
            error.details["warnings"] = [*error.details.get("warnings", ()), *warnings]
        if command := self._command:
            self.exit_status = command.finish(
                self._recording.signalled if self._recording else None,
                partial(self.status.say, _RUNS_ON),
            )
            # The status of a command that failed says more than a lack of samples or of a reader.
            if isinstance(error, XprobeError) and (
                error.code == Code.NO_MATCHED_SAMPLES or isinstance(error, ReaderGone)
            ):
                error.exit_status = self.exit_status or error.exit_status

    def processes(self) -> list[Process]:
        """Returns the recorded processes that were alive when the recording last looked."""
        return self._target.family.processes()

    def ranks_by_pid(self) -> dict[int, int | None]:
        return self._target.family.ranks_by_pid()

    @property
    def file_warnings(self) -> list[Notice]:
        """Returns what was done to make room for the capture. It has been printed already."""
        return self._claim.warnings if self._claim else []

    def record_to(self, template: str) -> tuple[Recording, str]:
        """Records to what `-o` names. Also returns the path, which differs if that was taken.

        No other xprobe moves or replaces the file until the `with` block ends.
        """
        path = _output_path(template, self.process)
        recording = self._record(lambda: self._open(path))
        return recording, self._claim.path if self._claim else path

    def _open(self, path: str) -> CaptureWriter:
        if is_stream(path):
            return CaptureWriter.to_stream(path)
        self._claim = claim(path, STARTED_NS)
        for warning in self._claim.warnings:
            self.status.say(warning.message)
        return CaptureWriter(os.dup(self._claim.fd), self._claim.path)

    def record(self, open_capture: Callable[[], CaptureWriter]) -> Recording:
        """Records to the capture that `open_capture` opens, for a result on standard output.

        If nothing else would end the recording, it ends when that result has lost its reader.
        Otherwise it goes on, since its exit status may still be wanted, as with `--fail-if`.
        """
        options = self.options
        if not (self._command or options.duration_ns or options.samples or options.max_events):
            self.status.on_progress = partial(require_reader, 1, STDOUT_LABEL)
        return self._record(open_capture)

    def _record(self, open_capture: Callable[[], CaptureWriter]) -> Recording:
        try:
            self._recording = record(self._target, open_capture, self.status)
        finally:
            self.status.clear()
        self.status.finish()
        quick_exit.enable(self._command.process.pid if self._command else 0)
        return self._recording


def _output_path(template: str, process: Process) -> str:
    """Expands `%h`, `%p`, `%r` and `%%` in what `-o` names. With no rank, `%r` is 0.

    It also makes the folder of such a pattern, since any host or rank may be the first to need it.
    """
    values = {"%h": os.uname().nodename, "%p": process.pid, "%r": rank_of(process) or 0, "%%": "%"}
    path = re.sub("%[hpr%]", lambda found: str(values[found[0]]), template)
    if path != template:
        # If this fails, opening the file will say what is wrong.
        with suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
    return path
