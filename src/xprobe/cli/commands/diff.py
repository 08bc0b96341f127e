"""Defines the command `xprobe diff`."""

from typing import Annotated

import typer

from xprobe.cli import flags
from xprobe.cli.flag_groups import with_flag_groups
from xprobe.cli.output import Output
from xprobe.cli.value_flags import ValueFlags

FailIf = Annotated[
    list[str] | None,
    typer.Option(
        "--fail-if",
        metavar="LIMIT",
        help="Exit with 5 if a change crosses it, beyond noise: 'p99>+10%'.",
    ),
]


@with_flag_groups
def diff(
    context: typer.Context,
    base: Annotated[str, typer.Argument(metavar="BASE", help="The capture from before.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The capture from after.")],
    events: flags.Events = None,
    start: flags.From = None,
    end: flags.To = None,
    match: flags.Match = None,
    same_thread: flags.SameThread = False,
    by: flags.By = None,
    min_duration: flags.MinDuration = None,
    fail_if: FailIf = None,
    skip_invalid: flags.SkipInvalid = False,
    *,
    values: ValueFlags,
    as_json: flags.Json = False,
    no_color: flags.NoColor = False,
    non_interactive: flags.NonInteractive = False,
) -> int:
    """Show what changed between two captures."""
    from xprobe.analysis.diff.diff import diff as compare
    from xprobe.analysis.measure.limits import parse_limit
    from xprobe.cli.questions import parse_question, skipping
    from xprobe.render.differences import print_differences

    flags.refuse_command(context)
    output = Output(as_json, no_color, non_interactive)
    query = values.added_to(flags.parse_query(events, start, end, match), flags.split_by(by))
    question = parse_question(query, match, same_thread, by, min_duration, slowest=0)
    limits = [parse_limit(text, of_change=True) for text in fail_if or ()]
    on_bad_line = skipping(skip_invalid)
    with output.read([base], on_bad_line) as before, output.read([new], on_bad_line) as after:
        result, failure = compare(before, after, question, limits)
    return output.result(
        result, lambda console: print_differences(console, result), result.warnings, failure
    )
