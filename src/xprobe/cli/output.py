"""Results go to standard output, as JSON or for people. All else goes to standard error."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from xprobe import quick_exit
from xprobe.errors import XprobeError

if TYPE_CHECKING:
    from rich.console import Console

    from xprobe.capture.reading.jsonl import OnBadLine
    from xprobe.capture.store import Capture
    from xprobe.events import Notice
    from xprobe.results import Result


@dataclass
class Output:
    as_json: bool
    no_color: bool
    non_interactive: bool = False

    @cached_property
    def stderr(self) -> "Console":
        from xprobe.render.terminal import make_console

        return make_console(sys.stderr, not self.no_color)

    @property
    def is_live(self) -> bool:
        """Whether standard error can take a line that is redrawn."""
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
        verdict: XprobeError | None = None,
    ) -> int:
        """With a verdict, the whole result is printed and the command fails."""
        from xprobe.capture.writing.outputs import writing
        from xprobe.events import Headline
        from xprobe.render.terminal import make_console, print_error, print_warnings

        if verdict:
            result.fail(verdict)
        with writing("to standard output"):
            if self.as_json:
                print_document(result.document())
            else:
                console = make_console(sys.stdout, not self.no_color)
                if headlines := [each for each in warnings if isinstance(each, Headline)]:
                    print_warnings(console, headlines)
                    console.print()
                    warnings = [each for each in warnings if each not in headlines]
                render(console)
                sys.stdout.flush()
        with suppress(OSError):
            print_warnings(self.stderr, () if self.as_json else warnings)
            if verdict:
                print_error(self.stderr, verdict)
        return verdict.exit_status if verdict else 0

    def failure(self, error: XprobeError) -> int:
        from xprobe.render.terminal import print_error
        from xprobe.results import Result

        if self.as_json:
            (result := Result()).fail(error)
            with suppress(OSError):
                print_document(result.document())
        with suppress(OSError):
            print_error(self.stderr, error)
        return error.exit_status


def print_document(document: str) -> None:
    # JSON leaves DEL and the C1 controls bare, and a terminal would obey them.
    if not document.isascii() or "\x7f" in document:
        document = json.dumps(json.loads(document), separators=(",", ":")).replace(
            "\x7f", "\\u007f"
        )
    quick_exit.leave_stdout_alone()
    print(document)
    sys.stdout.flush()
