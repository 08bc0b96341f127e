"""`xprobe export`."""

import os
from contextlib import suppress
from importlib import import_module
from typing import Annotated

import typer

from xprobe.cli import flags
from xprobe.cli.output import Output
from xprobe.errors import usage_error
from xprobe.text import counted, valid_unicode

# Each is a module of xprobe.render.exports.
_FORMATS = ("jsonl", "chrome", "perfetto", "parquet", "speedscope", "folded", "html")
# What is written by those that do not hold the events themselves.
_SUMMARIES = {"speedscope": "the stacks of ", "folded": "the stacks of ", "html": "a report on "}


def export(
    context: typer.Context,
    files: flags.Files,
    format_name: Annotated[
        str,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help=", ".join(_FORMATS),
            autocompletion=flags.completing(*_FORMATS),
        ),
    ],
    file: Annotated[
        str,
        typer.Option(
            "-o", "--output", metavar="FILE", help="- is standard output; .gz and .zst compress."
        ),
    ],
    skip_invalid: flags.SkipInvalid = False,
    as_json: flags.Json = False,
    no_color: flags.NoColor = False,
    non_interactive: flags.NonInteractive = False,
) -> int:
    """Write captures in another format."""
    from xprobe.analysis.caveats import read_quality
    from xprobe.capture.folders import files_of
    from xprobe.capture.outputs import is_stdout
    from xprobe.cli.questions import skipping
    from xprobe.cli.results import ExportResult
    from xprobe.render.exports.destination import write_atomically
    from xprobe.render.terminal import print_line

    flags.refuse_command(context)
    if format_name not in _FORMATS:
        raise usage_error(f"{format_name!r} is not a format.", f"Use one of {', '.join(_FORMATS)}.")
    if as_json and is_stdout(file):
        raise usage_error("-o - and --json both want standard output.", "Give -o a file.")
    for path in files_of(files, []):
        with suppress(OSError):
            if os.path.isfile(path) and os.path.samefile(path, file):
                raise usage_error(
                    f"-o would replace {path}, which is being read.", "Give -o another name."
                )
    output = Output(as_json, no_color, non_interactive)
    with output.read(files, skipping(skip_invalid)) as capture:
        write_atomically(
            file, import_module(f"xprobe.render.exports.{format_name}").chunks(capture)
        )
        ((events,),) = capture.database.execute("SELECT count(*) FROM event_rows").fetchall()
        quality, warnings = read_quality(capture, events)
    with suppress(OSError):
        what = _SUMMARIES.get(format_name, "") + counted(events, "event")
        print_line(output.stderr, f"Wrote {what} to {file}.")
    result = ExportResult(
        path=valid_unicode(file), format=format_name, capture=quality, warnings=warnings
    )
    return output.result(result, lambda console: None, warnings)
