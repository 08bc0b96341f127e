"""Prints where each thread's time goes, for a target in which `explain` found no unit of work."""

from collections.abc import Sequence

from rich.console import Console

from xprobe.analysis.unit.results import ThreadTime
from xprobe.render.terminal import plain, print_heading, print_line, print_rest
from xprobe.text import shorten

_MOST_THREADS = 8


def print_thread_times(console: Console, threads: Sequence[ThreadTime]) -> None:
    has_processes = len({thread.pid for thread in threads}) > 1
    for thread in threads[:_MOST_THREADS]:
        name = f' "{shorten(thread.name, 40)}"' if thread.name else ""
        process = f" of process {thread.pid}" if has_processes else ""
        print_heading(console, f"Thread {thread.tid}{name}{process}")
        whole_ns = sum(thread.breakdown_ns.values())
        for part in thread.parts:
            print_line(console, plain(f"{part.ns / whole_ns:>4.0%} ", "bold"), part.text)
    print_rest(console, len(threads) - _MOST_THREADS)
