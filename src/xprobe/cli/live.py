"""What the commands that record share: their target and their exit status."""

import os
from collections.abc import Callable
from types import TracebackType
from typing import Self

from xprobe import quick_exit
from xprobe.capture.writing.claims import Claim, claim
from xprobe.capture.writing.outputs import is_stream
from xprobe.capture.writing.writer import CaptureWriter
from xprobe.cli import STARTED_NS
from xprobe.cli.output import Output
from xprobe.cli.recording_flags import RecordingFlags
from xprobe.errors import Code, XprobeError, usage_error
from xprobe.events import Notice
from xprobe.recording.options import Options
from xprobe.recording.plan import launch_environment
from xprobe.recording.processes.identity import output_path
from xprobe.recording.processes.launch import Command, original_environment
from xprobe.recording.recorder import Recording, record
from xprobe.render.status import RecordingStatus
from xprobe.target.process.process import Process


class Live:
    """A target for the length of a `with` block. A launched command is waited for at its end."""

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
        pids, start_time = list(dict.fromkeys(given.pid or ())), given.start_time
        if bool(pids) == bool(command):
            raise usage_error(
                "Give one target: --pid PID, or a command after `--`.",
                "For example: xprobe trace -e syscall:read -- cat README.md",
            )
        if start_time is not None and len(pids) > 1:
            raise usage_error("--start-time is one process's.", "Give one --pid, or leave it out.")
        if options.builtins and not command:
            raise usage_error("--builtins is for a command after `--`.", "Leave it out.")
        # A launched command writes to the same terminal, and would tear a status line.
        live = output.is_live and not command
        self.status = RecordingStatus(output.stderr, live, show_warnings)
        self.output, self.options = output, options
        self.exit_status = 0
        self._recording: Recording | None = None
        self._claim: Claim | None = None
        self._command = None
        if command:
            environment = launch_environment(options, original_environment())
            self._command = Command(command, environment, owns_stdout)
        self._running = [Process(each, start_time) for each in pids]
        self.process = self._command.process if self._command else self._running[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        quick_exit.disable()
        if self._claim:
            os.close(self._claim.fd)
        if isinstance(error, XprobeError) and self.file_warnings:
            warnings = [each.model_dump(exclude_none=True) for each in self.file_warnings]
            error.details["warnings"] = [*error.details.get("warnings", ()), *warnings]
        if command := self._command:
            if command.has_started and not command.process.has_exited(0.1):
                self.status.say("Recording has ended. Waiting for the command, which runs on.")
            self.exit_status = command.finish(
                self._recording.signalled if self._recording else None
            )
            # The recording worked, so a failure of the command is the news.
            if isinstance(error, XprobeError) and error.code == Code.NO_MATCHED_SAMPLES:
                error.exit_status = self.exit_status or error.exit_status

    @property
    def file_warnings(self) -> list[Notice]:
        """What was done to make room for the capture. The terminal has been told already."""
        return self._claim.warnings if self._claim else []

    def record_to(self, template: str) -> tuple[Recording, str]:
        """Records to what `-o` names. Also returns the path, which differs if that was taken.

        No other xprobe moves or replaces the file until the `with` block ends.
        """
        path = output_path(template, self.process)
        recording = self.record(lambda: self._open(path))
        return recording, self._claim.path if self._claim else path

    def _open(self, path: str) -> CaptureWriter:
        if is_stream(path):
            return CaptureWriter.to_stream(path)
        self._claim = claim(path, STARTED_NS)
        for warning in self._claim.warnings:
            self.status.say(warning.message)
        return CaptureWriter(os.dup(self._claim.fd), self._claim.path)

    def record(self, open_capture: Callable[[], CaptureWriter]) -> Recording:
        try:
            target = self._command or self._running
            self._recording = record(target, self.options, open_capture, self.status)
        finally:
            self.status.clear()
        quick_exit.enable(self._command.process.pid if self._command else 0)
        return self._recording
