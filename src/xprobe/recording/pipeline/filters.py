"""Defines a filter, and runs batches through a list of them.

To add a filter, subclass `Filter`, write `apply`, and add it to the list in `Pipeline`. If it needs
a fact that the index lacks, add a flag or a field to `struct xp_index_entry`, and set it in
native/drain/writer.c and in `BatchBuilder`. A filter that only watches returns the batch unchanged.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence

from xprobe.collectors.batch import Batch

# The slowest collector takes this long to hand over an event that has happened.
LONGEST_DELAY_NS = 400_000_000


class Filter(ABC):
    """Decides which events go on towards the capture. Most read only a batch's index."""

    @abstractmethod
    def apply(self, batch: Batch) -> Batch:
        """Returns the events that go on at once. `batch` is never empty."""

    def release(self, drained_ns: int, is_last: bool) -> Iterable[Batch]:
        """Returns the events that were held back and may go on. Most filters hold none.

        Every collector has been without a backlog at least once since `drained_ns`. `is_last` says
        that no more events will come.
        """
        return ()

    def close(self) -> None:
        """Frees native memory, if it has any."""
        return


class Chain:
    """Passes batches through filters in their order, and writes what is left."""

    def __init__(self, filters: Sequence[Filter], write: Callable[[Batch], None]) -> None:
        self._filters, self._write = filters, write

    def send(self, batch: Batch) -> None:
        self._send_through(self._filters, batch)

    def release(self, drained_ns: int, is_last: bool = False) -> None:
        """Passes what each filter releases on through the filters after it."""
        for position, holder in enumerate(self._filters):
            for batch in holder.release(drained_ns, is_last):
                self._send_through(self._filters[position + 1 :], batch)

    def close(self) -> None:
        for step in self._filters:
            step.close()

    def _send_through(self, filters: Sequence[Filter], batch: Batch) -> None:
        for step in filters:
            if batch:
                batch = step.apply(batch)
        if batch:
            self._write(batch)
