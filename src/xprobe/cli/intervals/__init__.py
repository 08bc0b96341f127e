"""Implements `measure --interval`.

While it records, xprobe keeps totals for each interval: see live.py. What needs a whole capture is
split into intervals afterwards. printing.py prints the results of both, and table.py their tables.
"""

from functools import partial

from xprobe.analysis.measure.intervals.results import WholeResult
from xprobe.analysis.measure.intervals.splitting import measure_by_interval
from xprobe.analysis.measure.keys import TORCH_KEYS
from xprobe.analysis.measure.question import Question
from xprobe.analysis.measure.results import MeasureResult
from xprobe.cli.intervals.printing import Printer
from xprobe.cli.measuring import Job, measure_whole
from xprobe.cli.output import Output
from xprobe.errors import usage_error
from xprobe.render.terminal import print_line
from xprobe.units import format_duration, parse_duration

_SHORTEST_LIVE_NS = 10_000_000


def measure_intervals(output: Output, job: Job, interval: str, as_one_document: bool) -> int:
    """Prints the result of each interval, and returns the exit status."""
    interval_ns = parse_duration(interval)
    _check(job, interval_ns)
    printer = Printer(output, job.question, job.limits, interval_ns, as_one_document)
    if not job.files:
        reason = why_not_live(job.question)
        # `--aggregate` refuses all that needs a capture, and says why.
        if not reason or job.aggregate:
            from xprobe.cli.intervals.live import measure_while_recording

            return measure_while_recording(output, job, interval_ns, printer)
        job.recording.require_target(job.command)
        print_line(output.stderr, f"The intervals come once the recording ends: {reason}.")

    def present(whole: MeasureResult) -> int:
        assert isinstance(whole, WholeResult)
        for result in whole.intervals or ():
            printer.print(result)
        return printer.finish(whole)

    return measure_whole(
        output, job, partial(measure_by_interval, interval_ns=interval_ns), present
    )


def why_not_live(question: Question) -> str | None:
    """Says why a question needs a whole capture, if it does."""
    if question.query.pair and not question.query.key:
        return "without --key, only the whole capture settles how --from pairs with --to"
    if keys := [key for key in ("depth", "range", *TORCH_KEYS) if key in question.by]:
        return f"--by {keys[0]} needs the spans around each one"
    return None


def _check(job: Job, interval_ns: int) -> None:
    shortest_ns = 1 if job.files else _SHORTEST_LIVE_NS
    if interval_ns < shortest_ns:
        raise usage_error(
            f"--interval must be at least {format_duration(shortest_ns)}.", "Try --interval 1s."
        )
    for flag in ("tree", "coverage"):
        if getattr(job.question, flag):
            raise usage_error(
                f"--{flag} is of the whole recording, and so it takes no --interval.",
                "Leave one of them out.",
            )
    for selector in job.question.query.spans:
        if selector.kind == "sample":
            raise usage_error(
                f"--interval gives latencies and counts, and {selector.text} has neither.",
                "`xprobe top` shows the hot functions as they change.",
            )
