"""Implements `xprobe validate`, which resolves selectors against a process without touching it."""

from contextlib import closing
from typing import TYPE_CHECKING

import typer

from xprobe.cli import flags
from xprobe.cli.flag_groups import with_flag_groups
from xprobe.cli.output import Output
from xprobe.cli.value_flags import ValueFlags, require_recordable
from xprobe.text import listing

if TYPE_CHECKING:
    from rich.console import Console

    from xprobe.cli.results import DescribedProbe, ValidateResult

_MOST_FIELDS_SHOWN = 40


@with_flag_groups
def validate(
    context: typer.Context,
    pid: flags.Pid = None,
    events: flags.Events = None,
    start: flags.From = None,
    end: flags.To = None,
    match: flags.Match = None,
    inject: flags.Inject = None,
    uretprobe: flags.Uretprobe = False,
    wait_for_binary: flags.WaitForBinary = False,
    start_time: flags.StartTime = None,
    *,
    values: ValueFlags,
    as_json: flags.Json = False,
    no_color: flags.NoColor = False,
    non_interactive: flags.NonInteractive = False,
) -> int:
    """Resolve selectors without touching the process: probe sites, values and match policy."""
    from xprobe.analysis.pairing.policies import expected_policy
    from xprobe.cli.parameters import described
    from xprobe.cli.results import ValidateResult
    from xprobe.collectors.ebpf.options import EbpfOptions
    from xprobe.recording.options import Options
    from xprobe.recording.sessions import Sessions
    from xprobe.recording.target import attach_to

    query = values.added_to(flags.parse_query(events, start, end, match))
    require_recordable(query)
    policy = expected_policy(query, match)
    process = flags.running_process(context, pid, start_time)
    ebpf = EbpfOptions(uretprobe=uretprobe, wait_for_binary=wait_for_binary)
    target = attach_to([process], Options(query=query, inject=inject, own=(ebpf,)))
    with closing(Sessions(target.plan, target.family)) as sessions:
        result = ValidateResult(
            pid=process.pid,
            start_time=process.start_time,
            selectors=sessions.named_texts(),
            match=policy,
            needs_injection=any(status.needs_injection for status in sessions.statuses()),
            probes=described(sessions.probes(), process),
            warnings=sessions.warnings(),
        )
    output = Output(as_json, no_color, non_interactive)
    return output.result(result, lambda console: _print(console, result), result.warnings)


def _print(console: "Console", result: "ValidateResult") -> None:
    from xprobe.render.terminal import plain, print_line

    for probe in result.probes:
        name = f"{probe.scope}:{probe.name}" if probe.scope else probe.name
        where = f" in {probe.binary}" if probe.binary else ""
        print_line(console, f"{probe.kind} ", plain(name, "bold"), where)
        if probe.kind == "python" and probe.symbols:
            print_line(console, f"  loaded: {listing(probe.symbols, 8)}")
        roles: dict[str, list[str]] = {}
        for site in probe.sites or ():
            roles.setdefault(site.role.replace("_", " "), []).append(f"+{site.offset:#x}")
        for role, offsets in roles.items():
            print_line(console, f"  {role}: {listing(offsets, 8)}")
        if probe.returns:
            how = "a uretprobe" if probe.returns == "uretprobe" else "its exit sites"
            print_line(console, plain(f"  Timed by {how}: {probe.reason}.", "dim"))
        _print_values(console, probe)
    injection = "needed" if result.needs_injection else "not needed"
    print_line(console, f"Process {result.pid}, start time {result.start_time}.")
    print_line(
        console, f"Match policy, if the events allow: {result.match}. Injection: {injection}."
    )


def _print_values(console: "Console", probe: "DescribedProbe") -> None:
    """Prints what can be read from a probe, and what would be."""
    from xprobe.render.terminal import plain, print_line

    parameters = [*(probe.parameters or ()), *([probe.result] if probe.result else ())]
    if parameters:
        declarations = ", ".join(parameter.declaration for parameter in parameters)
        print_line(console, f"  has: {declarations}")
    for parameter in parameters:
        if parameter.unreadable:
            print_line(console, plain(f"    {parameter.unreadable}", "dim"))
        elif readable := [
            each.declaration for each in parameter.fields or () if not each.unreadable
        ]:
            print_line(
                console, f"    {parameter.name} has: {listing(readable, _MOST_FIELDS_SHOWN)}"
            )
    if probe.values:
        print_line(console, f"  reads: {', '.join(probe.values)}")
