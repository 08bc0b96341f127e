"""Runs `measure` on captures or on a live target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from xprobe.analysis.measure.limits import Limit
from xprobe.analysis.measure.measure import measure
from xprobe.analysis.measure.question import Question
from xprobe.analysis.measure.results import MeasureResult
from xprobe.capture.store import Capture
from xprobe.capture.writing.outputs import is_stream
from xprobe.cli.output import Output
from xprobe.cli.questions import show, skipping
from xprobe.cli.recording_flags import RecordingFlags
from xprobe.errors import usage_error

if TYPE_CHECKING:
    from xprobe.recording.options import Grouping, Options


@dataclass(frozen=True, kw_only=True)
class Job:
    """Holds all that the flags of `measure` ask for."""

    question: Question
    limits: Sequence[Limit]
    files: list[str]
    command: list[str] | None
    recording: RecordingFlags
    match: str | None
    min_duration: str | None
    aggregate: bool
    # This is what `-o` names.
    keep: str | None
    skip_invalid: bool

    def options(self, aggregate: "Grouping | None") -> "Options":
        """Returns the options of its recording, or raises a usage error."""
        from xprobe.cli.recording_options import recording_options

        self.recording.require_target(self.command)
        if self.keep and is_stream(self.keep):
            raise usage_error("measure reads its capture back, so -o must be a regular file.")
        return recording_options(
            self.question.query,
            self.match,
            self.min_duration,
            self.recording,
            aggregate=aggregate,
            same_thread=self.question.same_thread,
            by=self.question.by,
            by_values=self.question.by_values,
        )


def measure_whole(
    output: Output,
    job: Job,
    analyse: Callable[[Capture, Question], MeasureResult] = measure,
    present: Callable[[MeasureResult], int] | None = None,
) -> int:
    """Analyses the files, or a recording once it has ended. Returns the exit status.

    `present` prints the result in place of `show`, and returns a status.
    """
    question = job.question
    present = present or (lambda result: show(output, question, result, job.limits))
    if job.files:
        job.recording.refuse(
            {"a command": job.command, "-o": job.keep, "--aggregate": job.aggregate}
        )
        with output.read(job.files, skipping(job.skip_invalid)) as capture:
            result = analyse(capture, question)
        return present(result)

    from xprobe.cli.live_measuring import grouping_for, measure_live
    from xprobe.cli.live_target import LiveTarget

    job.recording.require_target(job.command)
    options = job.options(
        grouping_for(question, job.recording, job.keep) if job.aggregate else None
    )
    with LiveTarget(
        output, options, job.recording, job.command, owns_stdout=output.as_json, show_warnings=False
    ) as live:
        status = present(measure_live(live, question, job.keep, analyse))
    return live.exit_status or status
