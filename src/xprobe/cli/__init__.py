"""Implements the command line. `main` starts it, and commands/ has a module for each command."""

import sys
import time
from contextlib import suppress

# This is when the command began, on the clock that files' modification times use.
STARTED_NS = time.time_ns()


def main() -> None:
    # Scripts ask for this often, and it needs no parser.
    if sys.argv[1:] == ["--version"]:
        # If that fails, the application tries again, and reports why.
        with suppress(OSError):
            print_version()
            return
    from xprobe.cli.start import start

    start()


def print_version() -> None:
    from importlib.metadata import version

    print("xprobe", version("xprobe"), flush=True)
