"""Implements `xprobe top`, a live view of a running process."""

import os
import shlex
import sys
from typing import Annotated

import typer

from xprobe.cli import flags, recording_flags
from xprobe.cli.flag_groups import with_flag_groups
from xprobe.cli.output import Output
from xprobe.cli.recording_flags import RecordingFlags
from xprobe.cli.value_flags import ValueFlags
from xprobe.errors import usage_error

By = Annotated[
    list[str] | None,
    typer.Option(
        "--by", metavar="KEY", help="Split by pid, tid, rank, device, stream or a value's name."
    ),
]
Slow = Annotated[
    str | None,
    typer.Option(
        "--slow",
        metavar="TIME",
        help="List instances at least this long. Default: those far above their median.",
    ),
]
Causes = Annotated[
    bool,
    typer.Option("--causes/--no-causes", help="Record what explain needs, to say why one is slow."),
]
Children = Annotated[
    bool | None,
    typer.Option(
        "--children/--no-children",
        help="Follow existing and future descendants. Default: with no selector, and for requests.",
        show_default=False,
    ),
]
SaveAs = Annotated[
    str,
    typer.Option("-o", "--output", metavar="FILE", help="Where the key w saves. It replaces none."),
]
# Every command takes this, and `top` answers with what to use in its place.
Json = Annotated[bool, typer.Option("--json", hidden=True)]


@with_flag_groups
def top(
    context: typer.Context,
    pid: recording_flags.Pids = None,
    events: flags.Events = None,
    start: flags.From = None,
    end: flags.To = None,
    same_thread: flags.SameThread = False,
    by: By = None,
    *,
    values: ValueFlags,
    slow: Slow = None,
    causes: Causes = True,
    children: Children = None,
    duration: flags.Duration = None,
    file: SaveAs = "capture.jsonl",
    frequency: recording_flags.Frequency = None,
    include: recording_flags.Include = None,
    exclude: recording_flags.Exclude = None,
    inject: flags.Inject = None,
    uretprobe: flags.Uretprobe = False,
    wait_for_binary: flags.WaitForBinary = False,
    buffer_size: recording_flags.BufferSize = None,
    start_time: flags.StartTime = None,
    as_json: Json = False,
    no_color: flags.NoColor = False,
    non_interactive: flags.NonInteractive = False,
) -> int:
    """Watch a running process: its latencies, slow instances, hot functions and threads."""
    _require_terminal(as_json or non_interactive, pid or [], events or [])
    from xprobe.cli.questions import parse_question
    from xprobe.cli.top.job import Job
    from xprobe.cli.top.running import run
    from xprobe.cli.unit_of_work import Candidates
    from xprobe.target.process.process import Process

    if context.obj is not None or not pid:
        raise usage_error(
            "`xprobe top` watches a running process, and needs its --pid.",
            "For a command, use: xprobe measure --interval 1s -- COMMAND",
        )
    processes = [Process(number, start_time) for number in flags.distinct_pids(pid, start_time)]
    if finds_unit := not (events or start or end):
        given = RecordingFlags(pid=pid, start_time=start_time, children=children, inject=inject)
        events, children = Candidates(given).likely(), children is not False
    query = values.added_to(flags.parse_query(events, start, end, None), flags.split_by(by))
    job = Job(
        question=parse_question(query, None, same_thread, by, None),
        processes=processes,
        recording=RecordingFlags(
            children=children,
            frequency=frequency,
            include=include,
            exclude=exclude,
            inject=inject,
            uretprobe=uretprobe,
            wait_for_binary=wait_for_binary,
            buffer_size=buffer_size,
        ),
        finds_unit=finds_unit and bool(events),
        has_causes=causes,
        slow_ns=flags.optional_duration(slow),
        duration_ns=flags.optional_duration(duration),
        save_as=file,
    )
    job.check()
    return run(job, Output(as_json=False, no_color=no_color))


def _require_terminal(is_refused: bool, pids: list[int], events: list[str]) -> None:
    is_terminal = all(stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))
    if is_terminal and not is_refused and os.environ.get("TERM") != "dumb":
        return
    words = [word for pid in [*map(str, pids)] or ["PID"] for word in ("--pid", pid)]
    words += [word for text in events for word in ("-e", text)]
    raise usage_error(
        "`xprobe top` is interactive, and needs a terminal.",
        f"For a table each second: xprobe measure --interval 1s {shlex.join(words)}",
        "Add --jsonl to that for a line of JSON each second.",
    )
