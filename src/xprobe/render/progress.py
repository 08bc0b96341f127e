"""Shows a progress bar on standard error for queries that take a while."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import duckdb
from rich.console import Console

from xprobe.capture.database import Database
from xprobe.render.status import StatusLine
from xprobe.render.terminal import plain

_QUIET_S = 1.0
_TICK_S = 0.2
_WIDTH = 30


@contextmanager
def query_progress(console: Console, database: Database) -> Iterator[None]:
    """Shows the progress of the database's queries, once the work has taken a second."""
    done, line = threading.Event(), StatusLine(console)
    full, empty = ("#", "-") if console.options.ascii_only else ("█", "░")

    def show() -> None:
        elapsed_s = 0.0
        while not done.wait(_TICK_S):
            elapsed_s += _TICK_S
            # The database may be closing, and so may the terminal.
            with suppress(duckdb.Error, OSError):
                if elapsed_s >= _QUIET_S and (percent := database.query_progress()) >= 0:
                    filled = round(percent * _WIDTH / 100)
                    bar = full * filled + empty * (_WIDTH - filled)
                    line.show(
                        plain(f"{bar} {percent:3.0f}% of this step, {elapsed_s:.0f} s", "dim")
                    )

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        line.clear()
