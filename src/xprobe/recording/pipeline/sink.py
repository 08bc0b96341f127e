"""Where collectors' events meet: limits, validation and counts, then the capture."""

from collections import Counter
from collections.abc import Sequence

from pydantic import ValidationError

from xprobe.capture.writing.writer import CaptureWriter
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.sink import Sink
from xprobe.errors import Code, XprobeError
from xprobe.events import Event, Loss, Model, Notice, first_fault
from xprobe.notices import NoticeCode
from xprobe.recording.options import Options
from xprobe.recording.processes.family import Family
from xprobe.selectors import Selector
from xprobe.text import decode

_VALIDATE_EVERY = 1000
UNLIMITED = 2**63


class Totals:
    def __init__(self) -> None:
        self.events = 0
        self.samples = 0
        self.validated = 0
        self.dropped: Counter[str] = Counter()


class CollectorSink(Sink):
    def __init__(
        self,
        collector: str,
        selectors: Sequence[Selector],
        writer: CaptureWriter,
        totals: Totals,
        options: Options,
        family: Family,
    ) -> None:
        self._family = family
        self._collector = collector
        self._named = [each for each in selectors if not each.is_context]
        self._silent = list(selectors)
        self._writer = writer
        self._totals = totals
        self._options = options
        totals.dropped[collector] = 0

    def room(self) -> tuple[int, int]:
        options, totals = self._options, self._totals
        return (
            (options.max_events or UNLIMITED) - totals.events,
            max((options.samples or UNLIMITED) - totals.samples, 0),
        )

    def emit(self, event: Event) -> None:
        if all(self.room()):
            self.write_event(event)

    def write_event(self, event: Event) -> None:
        """Whatever the limits are."""
        self._writer.write(event.line())
        self._totals.events += 1
        self._totals.validated += 1
        self._totals.samples += self.is_sample(event)
        self._silent = [selector for selector in self._silent if not selector.matches_event(event)]

    def is_sample(self, event: Event) -> bool:
        """Whether it counts towards `--samples`. Unless samples were named, only spans do."""
        query = self._options.query
        if event.kind == "sample" and all(each.kind != "sample" for each in query.selectors):
            return False
        return query.pair[1].matches_event(event) if query.pair else event.phase != "begin"

    def could_be_sample(self, kind: str, phase: str, name: str | None) -> bool:
        """The same for a line from native code, by its name too if one is given."""
        pair = self._options.query.pair
        if not pair and phase == "begin":
            return False
        return any(
            each.kind == kind
            and each.matches_phase(phase)
            and (name is None or _could_take_name(each, name))
            for each in ([pair[1]] if pair else self._named)
        )

    def emit_lines(self, lines: bytes, events: int, samples: int, new_shape: bool) -> None:
        totals = self._totals
        if self._options.strict:
            chosen = lines.splitlines()
        else:
            due = (totals.events + events) // _VALIDATE_EVERY - totals.events // _VALIDATE_EVERY
            places = [len(lines) * (2 * index + 1) // (2 * due) for index in range(due)]
            chosen = [_line_at(lines, place) for place in [0] * new_shape + places]
        for line in chosen:
            self._validate(line)
        self._writer.write(lines)
        totals.validated += len(chosen)
        totals.events += events
        totals.samples += samples
        self._silent = []

    def lost(self, count: int) -> None:
        self._totals.dropped[self._collector] += count
        loss = Loss(collector=self._collector, count=count, ts_ns=host_monotonic_ns())
        self._writer.write(loss.line())

    def describe(self, record: Model) -> None:
        self._family.hear(record)
        self._writer.write(record.line())

    def silences(self) -> list[Notice]:
        return [
            Notice(
                code=NoticeCode.PROBE_NEVER_FIRED,
                message=f"{each.text} never fired: its collector, {self._collector}, saw nothing.",
                selector=each.text,
            )
            for each in self._silent
        ]

    def _validate(self, line: bytes) -> None:
        try:
            Event.model_validate_json(line)
        except ValidationError as error:
            field, reason = first_fault(error)
            raise XprobeError(
                Code.COLLECTOR_FAILED,
                f"The {self._collector} collector wrote an event whose {field or 'JSON'} {reason}.",
                ["This is a fault in the collector: please report it."],
                {"line": decode(line[:2000])},
            ) from None


def _line_at(lines: bytes, place: int) -> bytes:
    return lines[lines.rfind(b"\n", 0, place) + 1 : lines.find(b"\n", place)]


def _could_take_name(selector: Selector, name: str) -> bool:
    """A Python selector may know `__main__` by the name of its file."""
    if selector.scope and name.startswith("__main__:"):
        return selector.matches_function(name, selector.scope.text)
    return selector.matches_name(name)
