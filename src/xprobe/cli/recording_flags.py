"""Declares the flags that every command that records has."""

from dataclasses import dataclass, fields
from typing import Annotated

import typer

from xprobe.cli import flags
from xprobe.errors import usage_error

Pids = Annotated[
    list[int] | None,
    typer.Option("--pid", "-p", metavar="PID", help="A running process. Repeatable."),
]
Children = Annotated[
    bool | None,
    typer.Option(
        "--children/--no-children",
        help="Follow existing and future descendants. Default: on for a command, off for --pid.",
        show_default=False,
    ),
]
Samples = Annotated[
    int | None,
    typer.Option(
        "--samples", metavar="N", help="Stop once N spans have ended, or N --to events were seen."
    ),
]
MaxEvents = Annotated[
    int | None, typer.Option("--max-events", metavar="N", help="Stop after N events.")
]
Strict = Annotated[
    bool, typer.Option("--strict", help="Validate every event while recording, not a sample.")
]
BufferSize = Annotated[
    str | None,
    typer.Option("--buffer-size", metavar="SIZE", help="Each event ring: 64K to 1G."),
]
Frequency = Annotated[
    int | None,
    typer.Option(
        "--frequency", metavar="HZ", min=1, max=10_000, help="Samples a second. Default: 99."
    ),
]
Blocking = Annotated[
    bool,
    typer.Option("--blocking", help="Let python:sample stop the target for each exact stack."),
]
Include = Annotated[
    list[str] | None,
    typer.Option("--include", metavar="REGEX", help="Record only Python functions that match."),
]
Exclude = Annotated[
    list[str] | None,
    typer.Option(
        "--exclude", metavar="REGEX", help="Hide Python functions that match, and their callees."
    ),
]
Label = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="WHAT", help="Add file, line or args to Python names."),
]
OnlyProfiled = Annotated[
    bool, typer.Option("--only-profiled", help="Record Python only inside xprobe.profile.")
]
Explain = Annotated[
    bool, typer.Option("--explain", help="Also record what `xprobe explain` needs.")
]
Builtins = Annotated[
    bool, typer.Option("--builtins", help="Give a command profile and noprofile with no import.")
]
Windows = Annotated[
    list[str] | None,
    typer.Option(
        "--window",
        metavar="DELAY:DURATION:REPEAT",
        help="Record only in these windows. Repeatable; REPEAT 0 is endless.",
    ),
]


@dataclass(frozen=True, kw_only=True)
class RecordingFlags:
    """Holds the flags as they were given. recording_options.py checks and converts them."""

    pid: Pids = None
    duration: flags.Duration = None
    samples: Samples = None
    max_events: MaxEvents = None
    window: Windows = None
    children: Children = None
    explain: Explain = False
    frequency: Frequency = None
    blocking: Blocking = False
    include: Include = None
    exclude: Exclude = None
    label: Label = None
    only_profiled: OnlyProfiled = False
    builtins: Builtins = False
    inject: flags.Inject = None
    uretprobe: flags.Uretprobe = False
    wait_for_binary: flags.WaitForBinary = False
    buffer_size: BufferSize = None
    strict: Strict = False
    start_time: flags.StartTime = None

    def require_target(self, command: list[str] | None) -> None:
        """Raises a usage error if there is nothing to record. Call it when no files were given."""
        if not self.pid and not command:
            raise usage_error("Give capture files, --pid PID, or a command after `--`.")

    def refuse(self, others: dict[str, object]) -> None:
        """Raises a usage error if a flag for recording was given together with files.

        `others` has the values of the command's own flags for recording, by name.
        """
        given = [flag for flag, value in others.items() if value]
        for field in fields(self):
            value = getattr(self, field.name)
            if value not in (field.default, []):
                prefix = "--no-" if value is False else "--"
                given.append(prefix + field.name.replace("_", "-"))
        if given:
            raise usage_error(
                f"Capture files cannot be used with {given[0]}.", "It is for recording."
            )
