"""Runs the application, and reports the failures that can strike before or without its libraries.

A signal, or a lack of descriptors or address space, may come in the middle of an import. So this
module uses only small parts of the standard library.
"""

import json
import os
import signal
import sys
from contextlib import suppress
from itertools import takewhile
from typing import NoReturn

from xprobe.errors import Code, XprobeError
from xprobe.exhaustion import as_exhaustion, conserve_address_space, out_of_memory
from xprobe.render.wrapping import wrapped

_ANALYSES = ("measure", "explain", "diff", "export", "query", "check")


def start() -> NoReturn:
    arguments = list(takewhile(lambda word: word != "--", sys.argv[1:]))
    as_json = "--json" in arguments
    interrupted = XprobeError(Code.INTERRUPTED, "Interrupted.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from xprobe import quick_exit

        conserve_address_space()
        quick_exit.set_report("interrupted", *_report(interrupted, as_json))
        quick_exit.set_report("out_of_memory", *_report(out_of_memory(), as_json))
        quick_exit.catch_crashes()
        if next((word for word in arguments if not word.startswith("-")), None) in _ANALYSES:
            quick_exit.enable()
        try:
            from xprobe.cli.app import run

            run()
        finally:
            quick_exit.disable()
    except SystemExit:
        raise
    except KeyboardInterrupt:
        failure = interrupted
    except BaseException as error:
        if not (exhaustion := as_exhaustion(error)):
            raise
        failure = exhaustion
    for fd, text in enumerate(_report(failure, as_json), 1):
        with suppress(OSError):
            os.write(fd, text.encode())
    # Libraries that are half loaded, or short of memory, may crash or hang if they are shut down.
    os._exit(failure.exit_status)


def _report(error: XprobeError, as_json: bool) -> tuple[str, str]:
    """Returns what `Output.failure` would print on standard output and on standard error."""
    fields = {key: getattr(error, key) for key in ("code", "message", "hints", "details")}
    document = json.dumps(
        {"schema_version": 1, "ok": False, "error": fields}, separators=(",", ":")
    )
    lines = [f"error [{error.code}]: {error.message}", *(f"  hint: {hint}" for hint in error.hints)]
    if os.isatty(2):
        width = os.get_terminal_size(2).columns or 80
        # The terminal's last line may hold a progress bar, so an empty line comes first.
        lines = ["", *(part for line in lines for part in wrapped(line, width, hanging=4))]
    return document + "\n" if as_json else "", "\n".join(lines) + "\n"
