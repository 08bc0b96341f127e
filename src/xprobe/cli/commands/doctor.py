"""Implements `xprobe doctor`, which says what this host can collect."""

from typing import TYPE_CHECKING

import typer

from xprobe.cli import flags
from xprobe.cli.output import Output

if TYPE_CHECKING:
    from rich.console import Console

    from xprobe.collectors import Check
    from xprobe.target.process.process import Process

_STYLES = {"available": "green", "restricted": "yellow", "unavailable": "red", "unknown": "dim"}
_STATUS_WIDTH, _LEAST_DETAIL_WIDTH = 12, 60


def doctor(
    context: typer.Context,
    pid: flags.Pid = None,
    as_json: flags.Json = False,
    no_color: flags.NoColor = False,
    non_interactive: flags.NonInteractive = False,
) -> None:
    """Check what this host can collect, and say how to fix what it cannot."""
    from xprobe.cli.results import DoctorResult
    from xprobe.collectors.registry import Registry

    flags.refuse_command(context)
    process = None if pid is None else flags.running_process(context, pid, None)
    checks = Registry().checks(process) + (_quota_checks(process) if process else [])
    output = Output(as_json, no_color, non_interactive)
    output.result(DoctorResult(checks=checks), lambda console: _print(console, checks))


def _quota_checks(process: "Process") -> "list[Check]":
    """Returns a line about the process's CPU quota, if it has one."""
    from xprobe.collectors import Check
    from xprobe.target.process.cpu_quota import cpu_quota_of
    from xprobe.units import format_duration

    if not (quota := cpu_quota_of(process)):
        return []
    detail = (
        f"The cgroup {quota.cgroup} may run for {format_duration(quota.quota_ns)} in every "
        f"{format_duration(quota.period_ns)}, which is {quota.quota_ns / quota.period_ns:.0%} "
        "of a CPU."
    )
    hint = "`xprobe explain` shows the time that the quota costs as `throttled`."
    return [Check(name="CPU quota", status="restricted", detail=detail, hint=hint)]


def _print(console: "Console", checks: "list[Check]") -> None:
    from xprobe.render.terminal import plain, print_line

    width = max((len(check.name) for check in checks), default=0)
    indent = _STATUS_WIDTH + width + 2
    # Where little room is left beside the names, they get no column of their own.
    is_narrow = console.width - indent < _LEAST_DETAIL_WIDTH
    shown = {""}
    for check in checks:
        status = plain(f"{check.status:<{_STATUS_WIDTH}}", _STYLES[check.status])
        name = plain(f"{check.name:<{width}}  ", "bold")
        if is_narrow:
            indent = _STATUS_WIDTH
            name = plain(f"{check.name}: ", "bold")
        print_line(console, status, name, check.detail, hanging=indent)
        if check.hint not in shown:
            shown.add(check.hint)
            print_line(console, plain("hint: ".rjust(indent), "cyan"), check.hint, hanging=indent)
