"""Prints results on standard output, as JSON or for people, and all else on standard error."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from xprobe import progress, quick_exit
from xprobe.errors import XprobeError

if TYPE_CHECKING:
    from rich.console import Console

    from xprobe.capture.reading.jsonl import OnBadLine
    from xprobe.capture.store import Capture
    from xprobe.events import Notice
    from xprobe.results import Result


@dataclass
class Output:
    """Prints what a command has to say, in the way that its flags ask for."""

    as_json: bool
    no_color: bool
    non_interactive: bool = False

    @cached_property
    def stderr(self) -> "Console":
        from xprobe.render.terminal import make_console

        return make_console(sys.stderr, not self.no_color)

    @property
    def is_live(self) -> bool:
        """Says whether standard error can take a line that is redrawn."""
        return not self.non_interactive and sys.stderr.isatty() and not self.stderr.is_dumb_terminal

    def read(
        self, paths: Sequence[str], on_bad_line: "OnBadLine | None"
    ) -> "AbstractContextManager[Capture]":
        """Reads captures. Print after the `with` block: a progress bar runs until its end."""
        from xprobe.capture.reading.reader import read_captures
        from xprobe.render.progress import query_progress

        watch = partial(query_progress, self.stderr) if self.is_live else nullcontext
        return read_captures(paths, on_bad_line, watch)

    def result(
        self,
        result: "Result",
        render: "Callable[[Console], None]",
        warnings: "Sequence[Notice]" = (),
        failed_check: XprobeError | None = None,
    ) -> int:
        """Prints a result and returns the exit status. With `failed_check`, the command fails.

        Otherwise it raises `ReaderGone` if the reader has closed the pipe before the result's end.
        """
        from xprobe.capture.writing.outputs import STDOUT_LABEL, ReaderGone, writing
        from xprobe.common_notices import Headline
        from xprobe.render.terminal import make_console, print_error, print_warnings

        progress.clear()
        if failed_check:
            result.fail(failed_check)
        headlines = [notice for notice in warnings if isinstance(notice, Headline)]
        reader_gone = None
        try:
            with writing(STDOUT_LABEL):
                if self.as_json:
                    print_document(result.document())
                else:
                    console = make_console(sys.stdout, not self.no_color)
                    if headlines:
                        print_warnings(console, headlines)
                        console.print()
                    render(console)
                    sys.stdout.flush()
        except ReaderGone as error:
            reader_gone = error
        # The warnings also hold for the part of a result that `head` has shown.
        with suppress(OSError):
            if not self.as_json:
                print_warnings(self.stderr, [one for one in warnings if one not in headlines])
            if failed_check:
                print_error(self.stderr, failed_check)
        if failed_check:
            return failed_check.exit_status
        if reader_gone:
            raise reader_gone
        return 0

    def failure(self, error: XprobeError) -> int:
        """Prints an error, and returns its exit status."""
        from xprobe.capture.writing.outputs import ReaderGone
        from xprobe.render.terminal import print_error
        from xprobe.results import Result

        if isinstance(error, ReaderGone):
            return error.exit_status
        if self.as_json:
            (result := Result()).fail(error)
            with suppress(OSError):
                print_document(result.document())
        with suppress(OSError):
            print_error(self.stderr, error)
        return error.exit_status


def print_document(document: str) -> None:
    """Prints JSON so that it is safe on a terminal."""
    # JSON leaves DEL and the C1 controls bare, and a terminal would obey them.
    if not document.isascii() or "\x7f" in document:
        document = json.dumps(json.loads(document), separators=(",", ":")).replace(
            "\x7f", "\\u007f"
        )
    quick_exit.leave_stdout_alone()
    print(document)
    sys.stdout.flush()
