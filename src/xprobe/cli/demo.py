"""`xprobe demo`."""

import typer

from xprobe.cli import flags
from xprobe.cli.output import Output

_PROGRAM = "xprobe-demo"
_FUNCTIONS = ("handle_request", "parse_request", "look_up")


def demo(
    context: typer.Context,
    duration: flags.Duration = "2s",
    as_json: flags.Json = False,
    no_color: flags.NoColor = False,
    non_interactive: flags.NonInteractive = False,
) -> None:
    """Start a bundled workload, attach to it by pid, measure it and explain it."""
    import subprocess

    from xprobe.analysis.explain import explain
    from xprobe.analysis.measure import Question
    from xprobe.cli.live import Live
    from xprobe.cli.measuring import measure_live
    from xprobe.native import native_path
    from xprobe.recording.options import Options
    from xprobe.render.explanation import print_explanation

    flags.refuse_command(context)
    output = Output(as_json, no_color, non_interactive)
    selectors = [f"uprobe:{_PROGRAM}:{name}" for name in _FUNCTIONS]
    query = flags.parse_query(selectors, None, None, None)
    options = Options(query=query, duration_ns=flags.optional_duration(duration), explain=True)
    pipe = subprocess.PIPE
    # It ends when its input closes, so it cannot outlive xprobe.
    with subprocess.Popen([native_path(_PROGRAM)], stdin=pipe, stdout=pipe, process_group=0) as toy:
        assert toy.stdout
        toy.stdout.readline()
        with Live(
            output, options, toy.pid, None, None, owns_stdout=False, show_warnings=False
        ) as live:
            live.status.say(
                "Started a toy server, in which one look-up in 25 waits for 3 ms. Running:"
            )
            words = " ".join(f"-e {each}" for each in selectors)
            live.status.say(f"  xprobe explain --pid {toy.pid} --duration {duration} {words}")
            result = measure_live(live, Question(query=query), None, explain)
    output.result(
        result, lambda console: print_explanation(console, result, most=1), result.warnings
    )
