"""Defines the command `xprobe check`."""

from typing import TYPE_CHECKING

import typer

from xprobe.cli import flags
from xprobe.cli.output import Output

if TYPE_CHECKING:
    from rich.console import Console

    from xprobe.analysis.check import CheckResult


def check(
    context: typer.Context,
    files: flags.Files,
    as_json: flags.Json = False,
    no_color: flags.NoColor = False,
    non_interactive: flags.NonInteractive = False,
) -> int:
    """Validate every record of captures, and their invariants."""
    from xprobe.analysis.check import BadLines
    from xprobe.analysis.check import check as check_capture

    flags.refuse_command(context)
    output, bad_lines = Output(as_json, no_color, non_interactive), BadLines()
    with output.read(files, bad_lines) as capture:
        result, failure = check_capture(capture, bad_lines)
    return output.result(result, lambda console: _print(console, result), result.warnings, failure)


def _print(console: "Console", result: "CheckResult") -> None:
    from xprobe.render.measurements import print_quality
    from xprobe.render.terminal import plain, print_line

    for fault in result.faults:
        print_line(console, plain(f"{fault.code} ({fault.count:,}): ", "bold red"), fault.message)
        for example in fault.examples:
            print_line(console, f"  {example}")
    if not result.faults:
        print_line(console, plain("No faults.", "green"))
    print_quality(console, result.capture)
