"""Implements `xprobe explain`, which says why the slow instances are slow."""

from dataclasses import replace
from typing import TYPE_CHECKING

import typer

from xprobe.cli import flags
from xprobe.cli.flag_groups import with_flag_groups
from xprobe.cli.output import Output
from xprobe.cli.recording_flags import RecordingFlags
from xprobe.cli.value_flags import ValueFlags

if TYPE_CHECKING:
    from xprobe.analysis.measure.results import MeasureResult


@with_flag_groups
def explain(
    context: typer.Context,
    files: flags.FilesUnlessLive = None,
    events: flags.Events = None,
    start: flags.From = None,
    end: flags.To = None,
    match: flags.Match = None,
    same_thread: flags.SameThread = False,
    min_duration: flags.MinDuration = None,
    by: flags.By = None,
    skip_invalid: flags.SkipInvalid = False,
    slowest: flags.Slowest = 5,
    file: flags.Keep = None,
    *,
    values: ValueFlags,
    recording: RecordingFlags,
    as_json: flags.Json = False,
    no_color: flags.NoColor = False,
    non_interactive: flags.NonInteractive = False,
) -> int:
    """Say why the slow instances are slow, from captures or live from a process or a command.

    With no selector, it finds the steps or the requests, and stops within 30 s.
    """
    from xprobe.analysis.explain.explain import explain as explain_capture
    from xprobe.cli.questions import parse_question, skipping

    output = Output(as_json, no_color, non_interactive)
    query = values.added_to(flags.parse_query(events, start, end, match), flags.split_by(by))
    question = parse_question(query, match, same_thread, by, min_duration, slowest=slowest)
    if files:
        recording.refuse({"a command": context.obj, "-o": file})
        with output.read(files, skipping(skip_invalid)) as capture:
            result = explain_capture(capture, question)
        return _show(output, result)

    from xprobe.cli.live_measuring import measure_live
    from xprobe.cli.live_target import LiveTarget
    from xprobe.cli.recording_options import recording_options
    from xprobe.cli.unit_of_work import Candidates

    recording.require_target(context.obj)
    candidates = None if query.selectors else Candidates(recording)
    if candidates:
        query, recording = candidates.added_to(query), candidates.given
    options = recording_options(
        query,
        match,
        min_duration,
        replace(recording, explain=True),
        by=question.by,
        by_values=question.by_values,
    )
    if candidates:
        options = replace(options, finds_unit=True, enough=candidates.enough())
    with LiveTarget(
        output, options, recording, context.obj, owns_stdout=as_json, show_warnings=False
    ) as live:
        status = _show(output, measure_live(live, question, file, explain_capture))
    return live.exit_status or status


def _show(output: Output, result: "MeasureResult") -> int:
    from xprobe.render.explanation import print_explanation

    return output.result(
        result, lambda console: print_explanation(console, result), result.warnings
    )
