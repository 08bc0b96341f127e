"""Builds the typer application, and turns every failure into a message and an exit status."""

import gc
import io
import os
import sys
import traceback
from contextlib import nullcontext, suppress
from typing import Annotated, NoReturn

import typer

from xprobe import progress
from xprobe.capture.writing.outputs import STDOUT_LABEL, writing
from xprobe.cli import print_version
from xprobe.cli.commands import (
    check,
    demo,
    diff,
    discover,
    doctor,
    dump,
    explain,
    export,
    list_selectors,
    measure,
    query,
    schema,
    top,
    trace,
    validate,
)
from xprobe.cli.output import Output
from xprobe.cli.progress_line import ProgressLine, can_redraw
from xprobe.errors import Code, XprobeError, usage_error
from xprobe.exhaustion import as_exhaustion

app = typer.Typer(
    help="How long from X to Y in a running process, and why are the slow ones slow?",
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
app.command()(doctor.doctor)
app.command()(discover.discover)
app.command("list")(list_selectors.list_selectors)
app.command()(validate.validate)
app.command(options_metavar="[OPTIONS] [-- COMMAND...]")(trace.trace)
app.command(options_metavar="[OPTIONS] [-- COMMAND...]")(measure.measure)
app.command(options_metavar="[OPTIONS] [-- COMMAND...]")(explain.explain)
app.command()(top.top)
app.command()(dump.dump)
app.command()(diff.diff)
app.command()(check.check)
app.command()(export.export)
app.command()(query.query)
app.command()(schema.schema)

_OUTPUT_FLAGS = ("--json", "--no-color", "--non-interactive")
_PRINTING_FLAGS = {"-h", "--help", "--version", "--show-completion"}
# These commands show their steps. Those that can record do so only for a live target.
_SLOW_TO_START = ("demo", "doctor", "list", "validate")
_RECORDING = ("trace", "measure", "explain")


def _print_version(wanted: bool) -> None:
    if wanted:
        print_version()
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def run() -> NoReturn:
    """Runs the command that `sys.argv` names, and exits with its status.

    A lack of descriptors or memory is raised instead, for `start` to report without either.
    """
    _secure_standard_streams()
    if "_XPROBE_COMPLETE" in os.environ:
        app(prog_name="xprobe")
    arguments, command = sys.argv[1:], None
    # The parser would mix a command's words with capture files, and take its flags for ours.
    if "--" in arguments:
        split = arguments.index("--")
        arguments, command = arguments[:split], arguments[split + 1 :]
    # Flags such as --json may also come before the command's name.
    while (
        len(arguments) > 1 and arguments[0] in _OUTPUT_FLAGS and set(arguments) - {*_OUTPUT_FLAGS}
    ):
        arguments = [*arguments[1:], arguments[0]]
    output = Output("--json" in arguments, "--no-color" in arguments)
    try:
        status = _invoke(arguments or ["--help"], command)
    except XprobeError as error:
        # eBPF's own errors already name the limit, or --buffer-size.
        has_remedy = any("`ulimit -n`" in hint or "--buffer-size" in hint for hint in error.hints)
        if not has_remedy and as_exhaustion(error):
            raise
        status = output.failure(error)
    except KeyboardInterrupt:
        status = output.failure(XprobeError(Code.INTERRUPTED, "Interrupted."))
    except Exception as error:
        if as_exhaustion(error):
            raise
        hints = ["This is a fault in xprobe. Run again with XPROBE_DEBUG=1, and report it."]
        message = f"{type(error).__name__}: {error}"
        status = output.failure(XprobeError(Code.INTERNAL_ERROR, message, hints))
    _drop_unwritable_output()
    # Python's search for cycles at exit would be a sixth of a short command's time.
    gc.freeze()
    sys.exit(status)


def _invoke(arguments: list[str], command: list[str] | None) -> int:
    root = typer.main.get_command(app)
    # The parser prints the help itself, and knows nothing of a full disk or a closed pipe.
    only_prints = not _PRINTING_FLAGS.isdisjoint(arguments)
    line = ProgressLine() if not only_prints and _shows_progress(arguments, command) else None
    try:
        with (
            writing(STDOUT_LABEL) if only_prints else nullcontext(),
            root.make_context("xprobe", arguments, obj=command) as context,
            progress.reported_to(line),
        ):
            if line:
                line(["starting"])
            return int(root.invoke(context) or 0)
    except typer.Exit as done:
        return done.exit_code
    except Exception as error:
        if os.environ.get("XPROBE_DEBUG"):
            traceback.print_exc()
        # Where typer's usage errors are defined depends on its version.
        if hasattr(error, "format_message"):
            where = getattr(getattr(error, "ctx", None), "command_path", "xprobe")
            raise usage_error(error.format_message(), f"See `{where} --help`.") from None
        raise


def _shows_progress(arguments: list[str], command: list[str] | None) -> bool:
    has_target = bool(command) or any(word.startswith(("--pid", "-p")) for word in arguments)
    is_slow = arguments[0] in _SLOW_TO_START or (arguments[0] in _RECORDING and has_target)
    return is_slow and "--non-interactive" not in arguments and can_redraw()


def _secure_standard_streams() -> None:
    """Opens any standard stream that is closed, and makes the others accept any character.

    A closed descriptor would be reused for a capture, and a strict codec would lose a result.
    """
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), fd)
            setattr(sys, name, os.fdopen(fd, "w" if fd else "r"))
        elif fd and isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _drop_unwritable_output() -> None:
    """Discards output for a closed pipe, which Python would otherwise complain of at exit."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
