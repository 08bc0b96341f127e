"""The command line: one thin module for each command, which imports heavy things when it runs."""

from xprobe.cli.app import main

__all__ = ["main"]
