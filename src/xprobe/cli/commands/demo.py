"""Implements `xprobe demo`, which records and explains a bundled toy server."""

from typing import TYPE_CHECKING

import typer

from xprobe.cli import flags
from xprobe.cli.output import Output
from xprobe.errors import Code, XprobeError
from xprobe.notices import NoticeCode

if TYPE_CHECKING:
    from rich.console import Console

    from xprobe.analysis.measure.question import Question
    from xprobe.analysis.measure.results import MeasureResult
    from xprobe.capture.store import Capture

_PROGRAM = "xprobe-demo"
_FUNCTIONS = [
    f"uprobe:{_PROGRAM}:{name}" for name in ("handle_request", "parse_request", "look_up")
]


def demo(
    context: typer.Context,
    duration: flags.Duration = "2s",
    as_json: flags.Json = False,
    no_color: flags.NoColor = False,
    non_interactive: flags.NonInteractive = False,
) -> None:
    """Start a bundled workload, attach to it by pid, measure it and explain it."""
    import subprocess

    from xprobe.common_notices import error_notice
    from xprobe.events import Notice
    from xprobe.native import native_path

    flags.refuse_command(context)
    output, pipe = Output(as_json, no_color, non_interactive), subprocess.PIPE
    # The server ends when its input closes, so it cannot outlive xprobe.
    with subprocess.Popen([native_path(_PROGRAM)], stdin=pipe, stdout=pipe, process_group=0) as toy:
        assert toy.stdout
        toy.stdout.readline()
        try:
            result = _explain(output, toy.pid, duration, with_ebpf=True)
        except XprobeError as error:
            if error.code not in (Code.PERMISSION_DENIED, Code.COLLECTOR_UNAVAILABLE):
                raise
            result = _explain(output, toy.pid, duration, with_ebpf=False)
            message = (
                "Without eBPF, the demo timed NVTX ranges: it shows where the slow ones were slow, "
                f"but not why. {error_notice(error).message}"
            )
            result.warnings.append(Notice(code=NoticeCode.LEFT_OUT, message=message))
    # A suggested command would name the toy server's pid, which is free again.
    for measurement in result.measurements:
        if measurement.verdict:
            measurement.verdict.next_command = None
    output.result(result, lambda console: _print(console, result), result.warnings)


def _print(console: "Console", result: "MeasureResult") -> None:
    from xprobe.render.explanation import print_explanation
    from xprobe.render.terminal import plain, print_line

    print_explanation(console, result, most=1)
    print_line(
        console, plain("next, for a process of your own: ", "cyan"), "xprobe explain --pid PID"
    )


def _explain(output: Output, pid: int, duration: str | None, with_ebpf: bool) -> "MeasureResult":
    from xprobe.analysis.explain.explain import explain
    from xprobe.analysis.measure.question import Question
    from xprobe.cli.live_measuring import measure_live
    from xprobe.cli.live_target import LiveTarget
    from xprobe.cli.recording_flags import RecordingFlags
    from xprobe.cli.recording_options import recording_options

    selectors = [*_requests_if_possible(), *_FUNCTIONS] if with_ebpf else ["nvtx:range"]
    query = flags.parse_query(selectors, None, None, None)
    given = RecordingFlags(pid=[pid], duration=duration, explain=with_ebpf, children=False)
    options = recording_options(query, None, None, given)
    command = f"  xprobe explain --pid {pid} --duration {duration}"
    with LiveTarget(output, options, given, None, owns_stdout=False, show_warnings=False) as live:
        if not with_ebpf:
            live.status.say("That needs eBPF. Running instead:")
            live.status.say(f"{command} -e nvtx:range")
            return measure_live(live, Question(query=query), None, explain)
        live.status.say("Started a toy server, in which one look-up in 25 waits for 3 ms.")
        live.status.say("Running this, with probes on three of its functions as well:")
        live.status.say(command)
        return measure_live(live, Question(query=query), None, _explain_requests_and_functions)


def _requests_if_possible() -> list[str]:
    """Returns the selector of requests, unless the kernel lacks the BTF that it needs."""
    from xprobe.collectors.bpf.arrivals import connection_layout

    try:
        connection_layout()
    except XprobeError:
        return []
    return ["net:request"]


def _explain_requests_and_functions(capture: "Capture", _: "Question") -> "MeasureResult":
    """Gives the answer to a bare pid, and adds the rows of the functions."""
    from xprobe.analysis.explain.explain import explain
    from xprobe.analysis.measure.question import Question
    from xprobe.analysis.quality import distinct
    from xprobe.analysis.unit.explaining import explain_unit

    functions = explain(capture, Question(query=flags.parse_query(_FUNCTIONS, None, None, None)))
    no_selector = Question(query=flags.parse_query(None, None, None, None))
    requests = explain_unit(capture, no_selector, None, explain)
    if not requests.measurements:
        return functions
    requests.measurements += functions.measurements
    requests.warnings = distinct([*requests.warnings, *functions.warnings])
    return requests
