"""Results go to standard output, as JSON or for people. All else goes to standard error."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from xprobe.errors import XprobeError

if TYPE_CHECKING:
    from rich.console import Console

    from xprobe.events import Notice, Result


@dataclass
class Output:
    as_json: bool
    no_color: bool
    non_interactive: bool = False

    @cached_property
    def stderr(self) -> "Console":
        from xprobe.render.terminal import make_console

        return make_console(sys.stderr, not self.no_color)

    def result(
        self,
        result: "Result",
        render: "Callable[[Console], None]",
        warnings: "Sequence[Notice]" = (),
    ) -> None:
        from xprobe.capture.writer import writing
        from xprobe.render.terminal import make_console, print_warnings

        with writing("to standard output"):
            if self.as_json:
                _print_document(result.document())
                return
            render(make_console(sys.stdout, not self.no_color))
            sys.stdout.flush()
        with suppress(OSError):
            print_warnings(self.stderr, warnings)

    def failure(self, error: XprobeError) -> int:
        from xprobe.cli.results import Failure
        from xprobe.render.terminal import print_error

        if self.as_json:
            with suppress(OSError):
                _print_document(Failure.of(error).document())
        with suppress(OSError):
            print_error(self.stderr, error)
        return error.exit_status


def _print_document(document: str) -> None:
    # JSON leaves DEL and the C1 controls bare, and a terminal would obey them.
    if not document.isascii() or "\x7f" in document:
        document = json.dumps(json.loads(document), separators=(",", ":")).replace(
            "\x7f", "\\u007f"
        )
    sys.stdout.write(document + "\n")
    sys.stdout.flush()
