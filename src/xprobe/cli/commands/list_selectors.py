"""Implements `xprobe list`, which prints the selectors that a process offers."""

import shlex
import shutil
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from xprobe.cli import flags
from xprobe.cli.output import Output
from xprobe.notices import NoticeCode
from xprobe.render.wrapping import wrapped
from xprobe.selectors import Pattern
from xprobe.text import printable, valid_unicode

if TYPE_CHECKING:
    from xprobe.collectors.protocol import Listing

Glob = Annotated[
    str,
    typer.Argument(
        metavar="[GLOB]", help="A name such as '*alloc*', or a selector such as 'uprobe:libc:*'."
    ),
]


def list_selectors(
    context: typer.Context,
    glob: Glob = "*",
    pid: flags.Pid = None,
    as_json: flags.Json = False,
    no_color: flags.NoColor = False,
    non_interactive: flags.NonInteractive = False,
) -> None:
    """List ready-to-paste selectors for a process."""
    from xprobe.cli.results import ListResult
    from xprobe.collectors.registry import Registry
    from xprobe.events import Notice

    process = flags.running_process(context, pid, None)
    pattern = Pattern(valid_unicode(glob))
    entries = Registry().catalog(process, pattern)
    listings = [entry for entry in entries if not isinstance(entry, Notice)]
    warnings = [entry for entry in entries if isinstance(entry, Notice)]
    if not listings:
        message = (
            f"Nothing matches {pattern.text!r}. A glob must match a whole name, so put * around a "
            "part of one. Stripped and inlined functions have no names."
        )
        warnings.append(Notice(code=NoticeCode.NO_MATCHES, message=message))
    # Half a million lines are too many for rich, and need no style.
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    lines = (_line(entry, width) for entry in listings)
    Output(as_json, no_color, non_interactive).result(
        ListResult(selectors=listings, warnings=warnings),
        lambda console: console.file.writelines(lines),
        warnings,
    )


def _line(entry: "Listing", width: int | None) -> str:
    """Returns a selector's line. A script gets the selector alone, and a terminal a comment too."""
    line = shlex.quote(printable(entry.selector))
    if width and entry.parameters is not None:
        comment = f"({', '.join(parameter.declaration for parameter in entry.parameters)})"
        if entry.result and entry.result.type:
            comment += f" returns {entry.result.type}"
        comment = printable(comment)
        if len(f"{line}  # {comment}") <= width:
            return f"{line}  # {comment}\n"
        line += "".join(f"\n  # {part}" for part in wrapped(comment, width - 4, hanging=1))
    return line + "\n"
