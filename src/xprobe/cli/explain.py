"""`xprobe explain`."""

from typing import TYPE_CHECKING

import typer

from xprobe.cli import flags
from xprobe.cli.measure import Files, Keep, Slowest
from xprobe.cli.output import Output
from xprobe.errors import usage_error

if TYPE_CHECKING:
    from xprobe.analysis.results import MeasureResult


def explain(
    context: typer.Context,
    files: Files = None,
    pid: flags.Pid = None,
    events: flags.Events = None,
    start: flags.From = None,
    end: flags.To = None,
    match: flags.Match = None,
    same_thread: flags.SameThread = False,
    min_duration: flags.MinDuration = None,
    by: flags.By = None,
    skip_invalid: flags.SkipInvalid = False,
    slowest: Slowest = 5,
    file: Keep = None,
    duration: flags.Duration = None,
    samples: flags.Samples = None,
    max_events: flags.MaxEvents = None,
    with_context: flags.Explain = False,
    frequency: flags.Frequency = None,
    include: flags.Include = None,
    exclude: flags.Exclude = None,
    label: flags.Label = None,
    only_profiled: flags.OnlyProfiled = False,
    builtins: flags.Builtins = False,
    inject: flags.Inject = None,
    uretprobe: flags.Uretprobe = False,
    wait_for_binary: flags.WaitForBinary = False,
    buffer_size: flags.BufferSize = None,
    strict: flags.Strict = False,
    start_time: flags.StartTime = None,
    as_json: flags.Json = False,
    no_color: flags.NoColor = False,
    non_interactive: flags.NonInteractive = False,
) -> int:
    """Why the slow ones are slow, from captures or live from a process or a command."""
    from xprobe.analysis.explain import explain as explain_capture
    from xprobe.cli.questions import parse_question, skipping

    output = Output(as_json, no_color, non_interactive)
    query = flags.parse_query(events, start, end, match)
    question = parse_question(query, match, same_thread, by, min_duration, slowest=slowest)
    if files:
        live_only = {"--pid": pid, "a command": context.obj, "-o": file, "--duration": duration}
        live_only |= {"--samples": samples, "--max-events": max_events, "--frequency": frequency}
        live_only |= {"--include": include, "--exclude": exclude, "--label": label}
        if given := [flag for flag, value in live_only.items() if value is not None]:
            raise usage_error(
                f"Capture files cannot be used with {given[0]}.", "It is for recording."
            )
        with output.read(files, skipping(skip_invalid)) as capture:
            result = explain_capture(capture, question)
        return _show(output, result)

    from xprobe.cli.live import Live, python_options, recording_options
    from xprobe.cli.measuring import measure_live

    if pid is None and not context.obj:
        raise usage_error("Give capture files, --pid PID, or a command after `--`.")
    if not query.selectors:
        raise usage_error(
            "Say what to explain, with -e or with --from and --to.",
            "`xprobe measure -e cpu:sample` and `xprobe list` print selectors.",
        )
    options = recording_options(
        query,
        match=match,
        duration=duration,
        samples=samples,
        max_events=max_events,
        min_duration=min_duration,
        buffer_size=buffer_size,
        explain=True,
        frequency=frequency,
        python=python_options(query, include, exclude, label, only_profiled),
        builtins=builtins,
        inject=inject,
        uretprobe=uretprobe,
        strict=strict,
        wait_for_binary=wait_for_binary,
    )
    with Live(
        output, options, pid, start_time, context.obj, owns_stdout=as_json, show_warnings=False
    ) as live:
        status = _show(output, measure_live(live, question, file, explain_capture))
    return live.exit_status or status


def _show(output: Output, result: "MeasureResult") -> int:
    from xprobe.render.explanation import print_explanation

    return output.result(
        result, lambda console: print_explanation(console, result), result.warnings
    )
