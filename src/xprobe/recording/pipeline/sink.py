"""Ends the pipeline: it validates and counts what the filters let through, and writes it."""

from collections import Counter
from collections.abc import Callable, Sequence
from weakref import WeakValueDictionary

from pydantic import ValidationError

from xprobe.capture.writing.writer import CaptureWriter
from xprobe.collectors.batch import XP, Batch, inverted
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.errors import Code, XprobeError
from xprobe.events import Event, Loss, Model, StackRecord, first_fault
from xprobe.recording.options import Options
from xprobe.text import decode

_VALIDATE_EVERY = 1000
UNLIMITED = 2**63


class Totals:
    """Counts what has been written to the capture, and what each collector has dropped."""

    def __init__(self) -> None:
        self.events = 0
        # These are the events, or the spans in totals, that count towards `--samples`.
        self.counted = 0
        self.validated = 0
        self.dropped: Counter[str] = Counter()


class CaptureSink:
    """Writes every collector's events and records to the capture."""

    def __init__(
        self,
        writer: CaptureWriter,
        options: Options,
        on_record: Callable[[Model], None],
        on_events: Sequence[Callable[[Batch], None]] = (),
    ) -> None:
        """Takes `on_record`, which is called before any record but an event is written.

        Each of `on_events` gets the events, as well as the capture or in its place.
        """
        self._on_events = on_events
        following = options.following
        self._writes_events = following.writes_events if following else not on_events
        self._writer, self._options, self._on_record = writer, options, on_record
        self.totals = Totals()
        self.collectors_with_events: set[str] = set()
        # A stack stays here for as long as its sampler, or a batch that waits, may name it.
        self._unwritten_stacks: WeakValueDictionary[int | None, StackRecord] = WeakValueDictionary()

    def room(self) -> tuple[int, int]:
        """Returns how many more events, and how many more counted events, the limits allow."""
        options, totals = self._options, self.totals
        return (
            (options.max_events or UNLIMITED) - totals.events,
            max((options.samples or UNLIMITED) - totals.counted, 0),
        )

    def write(self, batch: Batch) -> None:
        """Writes events, up to `--max-events`, after the stacks that they are the first to name."""
        events_left, _ = self.room()
        # Several events may have the time of the cutoff.
        if not (batch := batch.head(events_left)):
            return
        self._validate(batch)
        if self._writes_events:
            self._write_events(batch)
        for take in self._on_events:
            take(batch)
        self.totals.events += len(batch)
        self.totals.counted += batch.counted
        self.collectors_with_events.add(batch.collector)

    def describe(self, record: Model) -> None:
        """Writes a record that is no event. A stack waits for the first sample that names it."""
        if isinstance(record, StackRecord):
            self._unwritten_stacks[record.id] = record
        else:
            self._write_record(record)

    def unwritten_stack(self, sample: Event) -> StackRecord | None:
        """Returns the stack that a sample names, unless that has been written."""
        return self._unwritten_stacks.get((sample.attrs or {}).get("stack"))

    def lost(self, collector: str, count: int) -> None:
        """Notes in the capture and in the totals that a collector has dropped events."""
        self.totals.dropped[collector] += count
        loss = Loss(collector=collector, count=count, ts_ns=host_monotonic_ns())
        self._writer.write(loss.line())

    def _write_events(self, batch: Batch) -> None:
        if batch.stacks:
            for stack_id in dict.fromkeys(batch.column("stack")):
                if stack := self._unwritten_stacks.pop(stack_id, None):
                    self._write_record(stack)
        self._writer.write(batch.lines)

    def _write_record(self, record: Model) -> None:
        self._on_record(record)
        self._writer.write(record.line())

    def _validate(self, batch: Batch) -> None:
        """Checks the first native line of each template and one in 1,000, or all under `--strict`.

        Events that were made in Python have been validated already.
        """
        native = batch.where(inverted(batch.flagged(XP.EVENT_IS_FROM_PYTHON)))
        if self._options.strict:
            lines = native.lines.splitlines()
        else:
            lines = native.where(native.flagged(XP.EVENT_IS_FIRST_OF_TEMPLATE)).lines.splitlines()
            due = (self.totals.events % _VALIDATE_EVERY + len(native)) // _VALIDATE_EVERY
            lines += _spread_over(native.lines, due)
        for line in lines:
            _require_valid(line, batch.collector)
        self.totals.validated += len(batch) - len(native) + min(len(lines), len(native))


def _spread_over(lines: bytes, count: int) -> list[bytes]:
    """Picks lines at even distances in bytes. A fixed stride could pick only the ends of spans."""
    places = (len(lines) * (2 * number + 1) // (2 * count) for number in range(count))
    return [lines[lines.rfind(b"\n", 0, at) + 1 : lines.find(b"\n", at)] for at in places]


def _require_valid(line: bytes, collector: str) -> None:
    try:
        Event.model_validate_json(line)
    except ValidationError as error:
        field, reason = first_fault(error)
        raise XprobeError(
            Code.COLLECTOR_FAILED,
            f"The {collector} collector wrote an event whose {field or 'JSON'} {reason}.",
            ["This is a fault in the collector: please report it."],
            {"line": decode(line[:2000])},
        ) from None
