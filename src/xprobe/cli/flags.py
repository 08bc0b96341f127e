"""Declares the flags that several commands share, and parses their values."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from xprobe.analysis.measure.keys import BUILT_IN_KEYS
from xprobe.errors import usage_error
from xprobe.selectors import Query, parse_selector
from xprobe.units import parse_duration

if TYPE_CHECKING:
    from xprobe.target.process.process import Process

# A comma inside quotes, as in attrs["a,b"], ends no key.
_BY_KEY = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,])+""")


def completing(*words: str) -> Callable[[str], list[str]]:
    """Returns a function that completes a flag's value in the shell.

    The words are repeated here, because the modules that define them are too slow to import.
    """

    def matching(incomplete: str) -> list[str]:
        return [word for word in words if word.startswith(incomplete)]

    return matching


Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, also on failure.")]
NoColor = Annotated[bool, typer.Option("--no-color", help="No colour. NO_COLOR does the same.")]
NonInteractive = Annotated[
    bool, typer.Option("--non-interactive", help="No live status line. xprobe never prompts.")
]
Pid = Annotated[int | None, typer.Option("--pid", "-p", metavar="PID", help="The running process.")]
StartTime = Annotated[
    int | None,
    typer.Option(
        "--start-time",
        metavar="TICKS",
        help="Fail unless the process has this start time, as `validate` prints it.",
    ),
]
Events = Annotated[
    list[str] | None,
    typer.Option("-e", "--event", metavar="SELECTOR", help="What to time. Repeatable."),
]
From = Annotated[
    str | None, typer.Option("--from", metavar="SELECTOR", help="Time from these events...")
]
To = Annotated[str | None, typer.Option("--to", metavar="SELECTOR", help="...to these.")]
Match = Annotated[
    str | None,
    typer.Option(
        "--match",
        metavar="POLICY",
        help="How to pair them. Default: as the capture settles it, or an error.",
        autocompletion=completing(
            "exact", "key", "stack-nested", "stream-order", "first-after", "nearest", "next"
        ),
    ),
]
SameThread = Annotated[
    bool, typer.Option("--same-thread", help="Pair events only within one thread.")
]
Duration = Annotated[
    str | None, typer.Option("--duration", metavar="TIME", help="Stop after this long: 500ms, 2m.")
]
MinDuration = Annotated[
    str | None,
    typer.Option("--min-duration", metavar="TIME", help="Keep only latencies at least this long."),
]
Inject = Annotated[
    bool | None,
    typer.Option(
        "--inject/--no-inject",
        help="Add NVTX, and a running process's CUDA, to the overview; or never load anything.",
        show_default=False,
    ),
]
Uretprobe = Annotated[
    bool,
    typer.Option(
        "--uretprobe", help="Use the cheaper return probes even where they could crash the target."
    ),
]
WaitForBinary = Annotated[
    bool,
    typer.Option("--wait-for-binary", help="Accept a BINARY that the process has yet to load."),
]

Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...",
        help="Captures, other profilers' traces, or folders of them; - is standard input.",
    ),
]
FilesUnlessLive = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[FILE]...", help="Captures, other profilers' traces, or folders of them."
    ),
]
Keep = Annotated[
    str | None, typer.Option("-o", "--output", metavar="FILE", help="Keep the live capture here.")
]
Slowest = Annotated[
    int, typer.Option("--slowest", metavar="N", min=0, max=10_000, help="Instances to report.")
]
SkipInvalid = Annotated[
    bool,
    typer.Option("--skip-invalid", help="Count invalid lines and go on. This reads more slowly."),
]
By = Annotated[
    list[str] | None,
    typer.Option(
        "--by",
        metavar="KEY",
        help="Split by name, pid, tid, rank, device, stream, depth, range, step, module, op, "
        "forward_op or a value's name.",
        autocompletion=completing(*BUILT_IN_KEYS),
    ),
]


def parse_query(
    events: list[str] | None, start: str | None, end: str | None, match: str | None
) -> Query:
    """Turns `-e`, `--from` and `--to` into a query."""
    spans = tuple(dict.fromkeys(map(parse_selector, events or ())))
    if (start is None) != (end is None):
        raise usage_error("--from and --to go together.", "For the length of a span, use -e.")
    if start is not None and end is not None:
        return replace(Query.between(start, end), spans=spans)
    if events and match not in (None, "exact"):
        raise usage_error("--match pairs --from with --to.", "Spans from -e are always exact.")
    return Query(spans)


def split_by(by: list[str] | None) -> tuple[str, ...]:
    """Returns the keys of `--by`, which may be repeated, and may list several with commas."""
    keys = (key for text in by or () for key in _BY_KEY.findall(text) or [text])
    return tuple(dict.fromkeys(key.strip() for key in keys))


def optional_duration(text: str | None) -> int | None:
    return None if text is None else parse_duration(text)


def running_process(context: typer.Context, pid: int | None, start_time: int | None) -> "Process":
    """Opens the process of `--pid`, for a command that cannot launch one."""
    from xprobe.target.process.process import Process

    refuse_command(context)
    if pid is None:
        raise usage_error("--pid is needed.", f"See `{context.command_path} --help`.")
    return Process(pid, start_time)


def refuse_command(context: typer.Context) -> None:
    """Raises a usage error if there were words after `--`, which app.py puts in `context.obj`."""
    if context.obj is not None:
        raise usage_error(f"`{context.command_path}` takes no command after `--`.")


def distinct_pids(pids: list[int] | None, start_time: int | None) -> list[int]:
    """Returns each pid once. Raises if there are several and `--start-time` is given."""
    distinct = list(dict.fromkeys(pids or ()))
    if start_time is not None and len(distinct) > 1:
        raise usage_error("--start-time is one process's.", "Give one --pid, or leave it out.")
    return distinct
