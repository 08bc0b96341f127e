"""Defines where a session puts its events. recording/pipeline/ implements it."""

from typing import Protocol

from xprobe.events import Event, Model


class LineSink(Protocol):
    def room(self) -> tuple[int, int]:
        """How many more events, and how many more samples, `emit_lines` may be given."""

    def emit_lines(self, lines: bytes, events: int, samples: int, new_shape: bool) -> None:
        """Whole lines from native code. If `new_shape`, the first is unlike any before it."""


class Sink(LineSink, Protocol):
    """Takes one collector's events, and stops taking them at the recording's limits."""

    def emit(self, event: Event) -> None: ...

    def lost(self, count: int) -> None:
        """Reports events that happened and will never be emitted."""

    def describe(self, record: Model) -> None:
        """Writes a record that is no event."""
