"""What stands between a session and its sink, to let only some events through."""

from weakref import WeakValueDictionary

from xprobe.collectors.sink import Sink
from xprobe.events import Event, Model, StackRecord

_BEGIN = b'"phase":"begin"'


class Gate(Sink):
    """A stack is held back until a sample that names it goes through."""

    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        # For as long as their sampler, or a sample that waits, may name them.
        self._unwritten: WeakValueDictionary[int | None, StackRecord] = WeakValueDictionary()

    def room(self) -> tuple[int, int]:
        return self.sink.room()

    def lost(self, count: int) -> None:
        self.sink.lost(count)

    def describe(self, record: Model) -> None:
        if isinstance(record, StackRecord):
            self._unwritten[record.id] = record
        else:
            self.sink.describe(record)

    def unwritten_stack(self, event: Event) -> StackRecord | None:
        is_sample = event.kind == "sample"
        return self._unwritten.get((event.attrs or {}).get("stack")) if is_sample else None

    def write_stack(self, stack: StackRecord | None) -> None:
        if stack and self._unwritten.pop(stack.id, None):
            self.sink.describe(stack)


def samples_among(kept: bytes, lines: bytes, samples: int) -> int:
    """How many of the `samples` in `lines` are in the part of them that was kept.

    Which lines they were is not known. Mostly they are all but the begins; if not, it estimates.
    """
    events, kept_events = lines.count(b"\n"), kept.count(b"\n")
    if samples == events - lines.count(_BEGIN):
        return kept_events - kept.count(_BEGIN)
    return samples * kept_events // events
