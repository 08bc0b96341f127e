"""Defines where a session puts its events. recording/pipeline/inlet.py implements it."""

from typing import Protocol

from xprobe.collectors.batch import Batch
from xprobe.events import Event, Model


class BatchSink(Protocol):
    """Takes the batches that a native drain writes."""

    def room(self) -> tuple[int, int]:
        """Returns how many more events it takes, and how many more that count to `--samples`."""

    def emit_batch(self, batch: Batch) -> None:
        """Takes events that native code has written."""


class Sink(BatchSink, Protocol):
    """Takes one collector's events, and stops taking them at the recording's limits."""

    def emit(self, event: Event) -> None:
        """Takes one event that was made in Python."""

    def lost(self, count: int) -> None:
        """Reports events that happened and will never be emitted."""

    def describe(self, record: Model) -> None:
        """Writes a record that is no event."""

    def count_spans(self, count: int) -> None:
        """Counts spans towards `--samples` that went into totals, and so have no events."""
