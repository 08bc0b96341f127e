"""Runs the command line for `python -m xprobe`."""

from xprobe.cli import main

main()
