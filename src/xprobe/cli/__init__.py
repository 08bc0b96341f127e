"""The command line: one thin module for each command, which imports heavy things when it runs."""

import sys
import time

# When this command began, on the clock of files' times.
STARTED_NS = time.time_ns()


def main() -> None:
    # Scripts ask for this often, and it needs no parser.
    if sys.argv[1:] == ["--version"]:
        print_version()
        return
    from xprobe.cli.start import start

    start()


def print_version() -> None:
    from importlib.metadata import version

    print("xprobe", version("xprobe"))
