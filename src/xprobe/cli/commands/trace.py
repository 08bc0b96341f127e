"""Implements `xprobe trace`, which records a capture."""

from typing import Annotated

import typer

from xprobe.cli import flags
from xprobe.cli.flag_groups import with_flag_groups
from xprobe.cli.output import Output
from xprobe.cli.recording_flags import RecordingFlags
from xprobe.cli.value_flags import ValueFlags
from xprobe.errors import usage_error
from xprobe.text import counted, valid_unicode
from xprobe.units import format_duration

OutputFile = Annotated[
    str,
    typer.Option(
        "-o", "--output", metavar="FILE", help="- is standard output; .gz and .zst compress."
    ),
]


@with_flag_groups
def trace(
    context: typer.Context,
    events: flags.Events = None,
    start: flags.From = None,
    end: flags.To = None,
    match: flags.Match = None,
    file: OutputFile = "capture.jsonl",
    *,
    values: ValueFlags,
    recording: RecordingFlags,
    min_duration: flags.MinDuration = None,
    as_json: flags.Json = False,
    no_color: flags.NoColor = False,
    non_interactive: flags.NonInteractive = False,
) -> int:
    """Record a capture from a running process or a command."""
    from xprobe.capture.writing.outputs import is_stdout
    from xprobe.cli.live_target import LiveTarget
    from xprobe.cli.recording_options import recording_options
    from xprobe.cli.results import TracedCapture, TraceResult
    from xprobe.common_notices import events_lost_notice
    from xprobe.events import SAMPLERS
    from xprobe.merged_notices import merge_own_notices
    from xprobe.missed import total_ns

    output = Output(as_json, no_color, non_interactive)
    to_stdout = is_stdout(file)
    if as_json and to_stdout:
        raise usage_error("-o - and --json both want standard output.", "Give -o a file.")
    query = values.added_to(flags.parse_query(events, start, end, match))
    options = recording_options(query, match, min_duration, recording)
    owns_stdout = as_json or to_stdout
    with LiveTarget(
        output, options, recording, context.obj, owns_stdout=owns_stdout, show_warnings=True
    ) as live:
        recorded, path = live.record_to(file)
        footer = recorded.footer
        capture = TracedCapture(
            path=valid_unicode(path),
            events=footer.events or 0,
            dropped=sum(footer.dropped.values()),
            complete=not footer.missed,
        )
        missed = ""
        if footer.missed:
            capture.missed_ns = total_ns(footer.missed)
            missed = (
                " It is not complete: its processes ran unrecorded for "
                f"{format_duration(capture.missed_ns)} in all."
            )
        warnings = merge_own_notices(
            recorded.header.warnings + footer.warnings, live.ranks_by_pid()
        )
        if capture.dropped:
            samples = sum(footer.dropped.get(name, 0) for name in SAMPLERS)
            warnings.append(events_lost_notice(capture.dropped, samples, recorded.header, path))
            live.status.warn(warnings[-1])
        live.status.say(
            f"Wrote {counted(capture.events, 'event')} to {'stdout' if to_stdout else path} "
            f"in {format_duration(recorded.duration_ns)}; {capture.dropped:,} dropped.{missed}"
        )
        if recorded.failure:
            raise recorded.failure
        result = TraceResult(
            pid=live.process.pid,
            stop_reason=footer.stop_reason,
            duration_ns=recorded.duration_ns,
            capture=capture,
            warnings=warnings + live.file_warnings,
        )
        output.result(result, lambda console: None)
    return live.exit_status
