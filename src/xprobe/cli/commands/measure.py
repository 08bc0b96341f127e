"""Implements `xprobe measure`, which reports latencies from captures or from a live target."""

from typing import Annotated

import typer

from xprobe.cli import flags
from xprobe.cli.flag_groups import with_flag_groups
from xprobe.cli.output import Output
from xprobe.cli.recording_flags import RecordingFlags
from xprobe.cli.value_flags import ValueFlags
from xprobe.errors import XprobeError, usage_error

Aggregate = Annotated[
    bool, typer.Option("--aggregate", help="Keep totals in bounded memory, in place of events.")
]
Tree = Annotated[bool, typer.Option("--tree", help="Show the call tree, with self time.")]
Coverage = Annotated[
    bool, typer.Option("--coverage", help="List the selected functions that never ran.")
]
FailIf = Annotated[
    list[str] | None,
    typer.Option(
        "--fail-if", metavar="LIMIT", help="Exit with 5 if any row crosses it: 'p99>2ms'."
    ),
]
Interval = Annotated[
    str | None,
    typer.Option(
        "--interval", metavar="TIME", help="Give figures for each interval this long: 1s."
    ),
]
JsonLines = Annotated[
    bool, typer.Option("--jsonl", help="Print the result of each interval as one line of JSON.")
]


@with_flag_groups
def measure(
    context: typer.Context,
    files: flags.FilesUnlessLive = None,
    events: flags.Events = None,
    start: flags.From = None,
    end: flags.To = None,
    match: flags.Match = None,
    same_thread: flags.SameThread = False,
    min_duration: flags.MinDuration = None,
    by: flags.By = None,
    tree: Tree = False,
    coverage: Coverage = False,
    fail_if: FailIf = None,
    skip_invalid: flags.SkipInvalid = False,
    slowest: flags.Slowest = 5,
    aggregate: Aggregate = False,
    interval: Interval = None,
    file: flags.Keep = None,
    *,
    values: ValueFlags,
    recording: RecordingFlags,
    as_json: flags.Json = False,
    as_lines: JsonLines = False,
    no_color: flags.NoColor = False,
    non_interactive: flags.NonInteractive = False,
) -> int:
    """Measure latencies, from captures or live from a process or a command."""
    from xprobe.analysis.measure.limits import parse_limit
    from xprobe.cli.intervals import measure_intervals
    from xprobe.cli.measuring import Job, measure_whole
    from xprobe.cli.questions import parse_question

    if as_json and as_lines:
        raise usage_error("--json prints one document, and --jsonl several.", "Leave one out.")
    output = Output(as_json or as_lines, no_color, non_interactive)
    try:
        query = values.added_to(flags.parse_query(events, start, end, match), flags.split_by(by))
        shown = {"tree": tree, "coverage": coverage, "slowest": slowest}
        job = Job(
            question=parse_question(query, match, same_thread, by, min_duration, **shown),
            limits=[parse_limit(text, of_change=False) for text in fail_if or ()],
            files=files or [],
            command=context.obj,
            recording=recording,
            match=match,
            min_duration=min_duration,
            aggregate=aggregate,
            keep=file,
            skip_invalid=skip_invalid,
        )
        if interval is None:
            return measure_whole(output, job)
        return measure_intervals(output, job, interval, as_one_document=as_json)
    except XprobeError as error:
        # app.py knows only of --json, and a reader of lines needs its errors as JSON too.
        if as_lines:
            return output.failure(error)
        raise
