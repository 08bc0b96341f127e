"""Starts the processes of `top`, runs the view, and prints what should outlast it."""

import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe

from xprobe.cli.output import Output
from xprobe.cli.top.engine.explainer import serve_explanations
from xprobe.cli.top.engine.recorder import serve_recordings
from xprobe.cli.top.job import Job
from xprobe.cli.top.view.session import Session
from xprobe.cli.top.view.summary import print_summary
from xprobe.render.terminal import make_console, print_line, print_warnings


def run(job: Job, output: Output) -> int:
    """Runs `top` to its end, and returns the exit status."""
    # Both are forked while this process has one thread, and before it has changed the terminal.
    with (
        _helper(lambda view: serve_recordings(view, job, output), ()) as (_, recorder),
        _helper(lambda view: serve_explanations(view, job), (recorder,)) as (pid, explainer),
    ):
        session = Session(job, recorder, explainer)
        try:
            _show(session, output)
        finally:
            # It would otherwise finish an answer that nobody wants.
            os.kill(pid, signal.SIGTERM)
            session.stop()
            with suppress(OSError):
                _print_afterwards(session, output)
    if session.ended and session.ended.failure:
        raise session.ended.failure.error()
    return 0


def _show(session: Session, output: Output) -> None:
    """Shows the view once the probes are armed. An error before that never clears the screen."""
    if output.no_color:
        os.environ["NO_COLOR"] = "1"
    # A terminal that is left in that mode by SIGKILL no longer sends keys that a shell can read.
    os.environ["TEXTUAL_DISABLE_KITTY_KEY"] = "1"
    from xprobe.cli.top.view.app import TopApp

    while not (session.is_armed or session.ended):
        session.read_recorder()
    if not session.ended:
        TopApp(session).run_to_end()


def _print_afterwards(session: Session, output: Output) -> None:
    print_summary(make_console(sys.stdout, not output.no_color), session)
    for line in session.lasting_notes:
        print_line(output.stderr, line)
    print_warnings(output.stderr, session.warnings())


@contextmanager
def _helper(
    serve: Callable[[Connection], None], inherited: tuple[Connection, ...]
) -> Iterator[tuple[int, Connection]]:
    """Forks a process that runs `serve`, and yields its pid and the connection to it.

    It ends when that is closed, however this process ends. It has a process group of its own, so
    that the terminal's signals neither stop nor end it.
    """
    ours, theirs = Pipe()
    if (pid := os.fork()) == 0:
        try:
            for connection in (ours, *inherited):
                connection.close()
            os.setpgid(0, 0)
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            serve(theirs)
        except Exception:
            if os.environ.get("XPROBE_DEBUG"):
                traceback.print_exc()
        finally:
            os._exit(0)
    theirs.close()
    try:
        yield pid, ours
    finally:
        ours.close()
        os.waitpid(pid, 0)
