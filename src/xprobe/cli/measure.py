"""`xprobe measure`."""

from typing import Annotated

import typer

from xprobe.cli import flags
from xprobe.cli.output import Output
from xprobe.errors import usage_error

Files = Annotated[
    list[str] | None,
    typer.Argument(metavar="[FILE]...", help="Captures, or other profilers' traces."),
]
Keep = Annotated[
    str | None, typer.Option("-o", "--output", metavar="FILE", help="Keep the live capture here.")
]
Aggregate = Annotated[
    bool, typer.Option("--aggregate", help="Keep summaries at the source, in place of events.")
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
Slowest = Annotated[
    int, typer.Option("--slowest", metavar="N", min=0, max=10_000, help="Instances to report.")
]


def measure(
    context: typer.Context,
    files: Files = None,
    pid: flags.Pids = None,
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
    slowest: Slowest = 5,
    aggregate: Aggregate = False,
    file: Keep = None,
    duration: flags.Duration = None,
    samples: flags.Samples = None,
    max_events: flags.MaxEvents = None,
    children: flags.Children = None,
    explain: flags.Explain = False,
    frequency: flags.Frequency = None,
    blocking: flags.Blocking = False,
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
    """Latencies, from captures or live from a process or a command."""
    from xprobe.analysis.limits import parse_limit
    from xprobe.analysis.measure import measure as measure_capture
    from xprobe.capture.writer import is_stream
    from xprobe.cli.questions import parse_question, show, skipping

    output = Output(as_json, no_color, non_interactive)
    query = flags.parse_query(events, start, end, match)
    question = parse_question(
        query, match, same_thread, by, min_duration, tree=tree, coverage=coverage, slowest=slowest
    )
    limits = [parse_limit(text, of_change=False) for text in fail_if or ()]
    if files:
        live_only = {"--pid": pid, "a command": context.obj, "--aggregate": aggregate, "-o": file}
        live_only |= {"--duration": duration, "--samples": samples, "--max-events": max_events}
        live_only |= {"--frequency": frequency, "--include": include, "--exclude": exclude}
        live_only |= {"--label": label, "--only-profiled": only_profiled, "--builtins": builtins}
        live_only |= {"--explain": explain, "--children": children}
        for flag, value in live_only.items():
            if value is not None and value is not False:
                raise usage_error(
                    f"Capture files cannot be used with {flag}.", "It is for recording."
                )
        with output.read(files, skipping(skip_invalid)) as capture:
            result = measure_capture(capture, question)
        return show(output, question, result, limits)

    from xprobe.cli.live import Live, python_options, recording_options
    from xprobe.cli.measuring import measure_live

    if pid is None and not context.obj:
        raise usage_error("Give capture files, --pid PID, or a command after `--`.")
    if aggregate and (
        question.query.pair or file or max_events or tree or coverage or set(question.by) - {"name"}
    ):
        raise usage_error(
            "--aggregate keeps no events: it takes no --from, "
            "--by, --tree, --coverage, -o or --max-events."
        )
    if aggregate and explain:
        raise usage_error("--aggregate keeps no events, and so nothing for --explain.")
    if file and is_stream(file):
        raise usage_error("measure reads its capture back, so -o must be a regular file.")
    options = recording_options(
        question.query,
        match=match,
        duration=duration,
        samples=samples,
        max_events=max_events,
        min_duration=min_duration,
        buffer_size=buffer_size,
        aggregate=aggregate,
        by_range="range" in question.by,
        children=children,
        explain=explain,
        frequency=frequency,
        blocking=blocking,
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
        status = show(output, question, measure_live(live, question, file), limits)
    return live.exit_status or status
