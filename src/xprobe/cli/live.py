"""What the commands that record share: their target, their options and their exit status."""

import re
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Self

from xprobe.analysis.policies import expected_policy
from xprobe.capture.writer import CaptureWriter
from xprobe.cli.flags import optional_duration
from xprobe.cli.output import Output
from xprobe.collectors.protocol import DEFAULT_FREQUENCY_HZ, PythonOptions
from xprobe.errors import Code, XprobeError, usage_error
from xprobe.recording.launch import Command, original_environment
from xprobe.recording.options import Options
from xprobe.recording.plan import launch_environment
from xprobe.recording.recorder import Recording, record
from xprobe.render.status import RecordingStatus
from xprobe.selectors import Query
from xprobe.target.process import Process
from xprobe.units import parse_size

_LABELS = ("file", "line", "args")


def recording_options(
    query: Query,
    *,
    match: str | None,
    duration: str | None,
    samples: int | None,
    max_events: int | None,
    min_duration: str | None,
    buffer_size: str | None,
    inject: bool | None,
    frequency: int | None = None,
    python: PythonOptions | None = None,
    children: bool | None = None,
    **switches: bool,
) -> Options:
    expected_policy(query, match)  # fail now, not after recording
    duration_ns = optional_duration(duration)
    for flag, bound in {
        "duration": duration_ns,
        "samples": samples,
        "max-events": max_events,
    }.items():
        if bound is not None and not 0 < bound < 2**62:
            raise usage_error(f"--{flag} must be more than 0.", "Leave it out for no such bound.")
    buffer_bytes = None if buffer_size is None else parse_size(buffer_size)
    if buffer_bytes is not None and not 64 << 10 <= buffer_bytes <= 1 << 30:
        raise usage_error("--buffer-size must be from 64K to 1G.")
    return Options(
        query=query,
        match=match,
        duration_ns=duration_ns,
        samples=samples,
        max_events=max_events,
        min_duration_ns=optional_duration(min_duration),
        buffer_bytes=buffer_bytes,
        inject=inject,
        frequency_hz=frequency or DEFAULT_FREQUENCY_HZ,
        python=python or PythonOptions(),
        children=children,
        **switches,
    )


def python_options(
    query: Query,
    include: list[str] | None,
    exclude: list[str] | None,
    labels: list[str] | None,
    only_profiled: bool,
) -> PythonOptions:
    options = PythonOptions(
        include=tuple(include or ()),
        exclude=tuple(exclude or ()),
        labels=tuple(word for each in labels or () for word in each.split(",")),
        only_profiled=only_profiled,
    )
    if options != PythonOptions() and not any(each.kind == "python" for each in query.selectors):
        raise usage_error(
            "--include, --exclude, --label and --only-profiled are for Python functions.",
            "Select some, as with -e 'python:*:*'.",
        )
    if unknown := [each for each in options.labels if each not in _LABELS]:
        raise usage_error(f"{unknown[0]!r} is not a label.", f"Use {', '.join(_LABELS)}.")
    for pattern in (*options.include, *options.exclude):
        try:
            re.compile(pattern)
        except (re.error, RecursionError, OverflowError) as error:
            raise usage_error(
                f"{pattern!r} is not a regular expression: {error}.",
                "It is searched for in MODULE:QUALNAME, as in '^json\\.' or ':_private$'.",
            ) from None
    return options


class Live:
    """A target for the length of a `with` block. A launched command is waited for at its end."""

    def __init__(
        self,
        output: Output,
        options: Options,
        pid: int | Sequence[int] | None,
        start_time: int | None,
        command: list[str] | None,
        *,
        owns_stdout: bool,
        show_warnings: bool,
    ) -> None:
        pids = [pid] if isinstance(pid, int) else list(dict.fromkeys(pid or ()))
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
        self._command = None
        if command:
            environment = launch_environment(options, original_environment(), command[0])
            self._command = Command(command, environment, owns_stdout)
        self._running = [Process(each, start_time) for each in pids]
        self.process = self._command.process if self._command else self._running[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if command := self._command:
            if command.has_started and not command.process.has_exited(0.1):
                self.status.say("Recording has ended. Waiting for the command, which runs on.")
            self.exit_status = command.finish(
                self._recording.signalled if self._recording else None
            )
            # The recording worked, so a failure of the command is the news.
            if isinstance(error, XprobeError) and error.code == Code.NO_MATCHED_SAMPLES:
                error.exit_status = self.exit_status or error.exit_status

    def record(self, open_capture: Callable[[], CaptureWriter]) -> Recording:
        try:
            target = self._command or self._running
            self._recording = record(target, self.options, open_capture, self.status)
        finally:
            self.status.clear()
        return self._recording
