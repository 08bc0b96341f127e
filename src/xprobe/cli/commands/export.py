"""Defines the command `xprobe export`."""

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
# These formats do not hold the events themselves, so the closing message says what they hold.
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
    keep_secrets: Annotated[
        bool, typer.Option("--keep-secrets", help="Do not mask tokens, keys and passwords.")
    ] = False,
    skip_invalid: flags.SkipInvalid = False,
    as_json: flags.Json = False,
    no_color: flags.NoColor = False,
    non_interactive: flags.NonInteractive = False,
) -> int:
    """Write captures in another format."""
    from xprobe.analysis.quality import read_quality
    from xprobe.capture.masked import mask_secrets
    from xprobe.capture.reading.folders import files_of
    from xprobe.capture.writing.outputs import is_stdout
    from xprobe.cli.questions import skipping
    from xprobe.cli.results import ExportResult
    from xprobe.render.exports.destination import require_not_recorded, write_atomically
    from xprobe.render.terminal import print_line

    flags.refuse_command(context)
    if format_name not in _FORMATS:
        raise usage_error(f"{format_name!r} is not a format.", f"Use one of {', '.join(_FORMATS)}.")
    if as_json and is_stdout(file):
        raise usage_error("-o - and --json both want standard output.", "Give -o a file.")
    _require_not_read(file, files_of(files, []))
    require_not_recorded(file)
    output = Output(as_json, no_color, non_interactive)
    with output.read(files, skipping(skip_invalid)) as capture:
        if keep_secrets:
            for source in capture.sources:
                source.keeps_secrets = True
        else:
            mask_secrets(capture)
        replacements = write_atomically(
            file, import_module(f"xprobe.render.exports.{format_name}").chunks(capture)
        )
        ((events,),) = capture.database.execute("SELECT count(*) FROM event_rows").fetchall()
        quality, warnings = read_quality(capture, events)
    warnings += replacements
    with suppress(OSError):
        what = _SUMMARIES.get(format_name, "") + counted(events, "event")
        print_line(output.stderr, f"Wrote {what} to {file}.")
    result = ExportResult(
        path=valid_unicode(file), format=format_name, capture=quality, warnings=warnings
    )
    return output.result(result, lambda console: None, warnings)


def _require_not_read(output: str, inputs: list[str]) -> None:
    """Raises if the output is one of the input files.

    Either may be a standard stream that the shell has opened on that file.
    """
    written = "/proc/self/fd/1" if output == "-" else output
    for path in inputs:
        read = "/proc/self/fd/0" if path == "-" else path
        with suppress(OSError):
            if os.path.isfile(read) and os.path.samefile(read, written):
                name = "standard input" if path == "-" else path
                raise usage_error(
                    f"-o would replace {name}, which is being read.", "Give -o another name."
                )
