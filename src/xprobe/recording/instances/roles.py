"""Decides what the aggregator does with each sort of event, and numbers the names of its rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from xprobe.collectors.batch import XP
from xprobe.errors import Code, XprobeError
from xprobe.events import HOST_CLOCK, Event, Probe
from xprobe.recording.instances.reading import Reading
from xprobe.recording.options import Options
from xprobe.selectors import EventKey, Selector

_PHASES = {"begin": XP.PHASE_BEGIN, "end": XP.PHASE_END, "instant": XP.PHASE_INSTANT}
_OTHER_NAMES = "(other names)"


@dataclass
class Label:
    """Stands for the events of one kind that share a row's name."""

    number: int
    kind: str
    name: str
    # It gathers the names for which there was no label left.
    is_rest: bool
    # These are the ids of its events' probes, and the selectors that take those events.
    probe_ids: set[int | None] = field(default_factory=set)
    selectors: set[Selector] = field(default_factory=set)


class Roles:
    """Fills in a `struct xp_role` for each sort of event that the aggregator has not seen."""

    def __init__(
        self,
        options: Options,
        reading: Reading,
        probes: Callable[[], Sequence[Probe]],
        most_names: int,
    ) -> None:
        """Takes `probes`, which returns those that the recording has by then."""
        self._options, self._query, self._get_probes = options, options.query, probes
        self._most_names = most_names
        self._probes: dict[tuple[str, int | None], Probe] = {}
        self._named: dict[tuple[str, str | None], Label] = {}
        # Each is at the place of its number. The first is for the events that have no row.
        self.labels = [Label(0, "", "", is_rest=False)]
        # This has the bits of the values that may be on the other end of each side's spans.
        self._elsewhere = {
            side: sum(1 << reading.fields[value.name] for value in options.on_other_end(side))
            for side in self._query.pair or ()
        }

    def fill_in(self, line: bytes, role: Any) -> None:
        event = Event.model_validate_json(line)
        taking = self._selectors_of(event)
        spans = [selector for selector in self._query.spans if selector in taking]
        role.selected_phases = 0xFF if self._options.is_overview else _phase_bits(spans)
        role.can_fail, role.can_tail_call = event.kind == "syscall", event.kind == "function"
        if self._query.pair:
            start, end = ([side] if side in taking else [] for side in self._query.pair)
            role.start_phases, role.end_phases = _phase_bits(start), _phase_bits(end)
            if sides := start + end:
                _require_host_clock(event, sides[0])
                for side in sides:
                    role.awaited_fields |= self._elsewhere[side]
                role.is_one_ended = not spans and not role.awaited_fields
        if taking or self._options.is_overview:
            label = self._label_of(event)
            label.probe_ids.add(event.probe)
            label.selectors.update(taking)
            role.label = label.number

    def _selectors_of(self, event: Event) -> list[Selector]:
        """Returns the selectors that take an event, in any of its phases."""
        key, selectors = EventKey.of(event), self._query.selectors
        if probe := self._probe_of(event):
            return [one for one in selectors if one.text in probe.selectors]
        return [one for one in selectors if one.matches(key)]

    def _probe_of(self, event: Event) -> Probe | None:
        if event.probe is None:
            return None
        if (event.kind, event.probe) not in self._probes:
            self._probes = {(probe.kind, probe.id): probe for probe in self._get_probes()}
        return self._probes.get((event.kind, event.probe))

    def _label_of(self, event: Event) -> Label:
        name: str | None = self._options.grouping.row_name(event.kind, event.name)
        if (event.kind, name) not in self._named and len(self._named) >= self._most_names:
            name = None
        if (event.kind, name) not in self._named:
            shown = _OTHER_NAMES if name is None else name
            self.labels.append(Label(len(self.labels), event.kind, shown, is_rest=name is None))
            self._named[event.kind, name] = self.labels[-1]
        return self._named[event.kind, name]


def _phase_bits(selectors: Sequence[Selector]) -> int:
    phases: Iterable[int] = (
        number
        for phase, number in _PHASES.items()
        if any(selector.matches_phase(phase) for selector in selectors)
    )
    return sum(1 << number for number in phases)


def _require_host_clock(event: Event, side: Selector) -> None:
    if event.clock not in (None, HOST_CLOCK):
        raise XprobeError(
            Code.CLOCK_ALIGNMENT_FAILED,
            f"Events of {side.text} are not on the host's clock, so --aggregate cannot put them "
            "in order to pair them.",
            ["Record without --aggregate."],
        )
