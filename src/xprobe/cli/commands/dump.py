"""Implements `xprobe dump`, which shows where each thread is and what it waits for."""

from typing import Annotated

import typer

from xprobe.cli import flags
from xprobe.cli.output import Output
from xprobe.cli.recording_flags import Pids
from xprobe.errors import usage_error

Children = Annotated[
    bool, typer.Option("--children/--no-children", help="Show the descendants too.")
]


def dump(
    context: typer.Context,
    pids: Pids = None,
    children: Children = False,
    start_time: flags.StartTime = None,
    as_json: flags.Json = False,
    no_color: flags.NoColor = False,
    non_interactive: flags.NonInteractive = False,
) -> None:
    """Show every thread's stack, what it waits for, and any deadlock. It stops nothing."""
    from xprobe.dump.dump import dump as dump_processes
    from xprobe.render.threads import print_dump

    flags.refuse_command(context)
    if not pids:
        raise usage_error("--pid is needed.", "See `xprobe dump --help`.")
    result = dump_processes(flags.distinct_pids(pids, start_time), children, start_time)
    Output(as_json, no_color, non_interactive).result(
        result, lambda console: print_dump(console, result), result.warnings
    )
