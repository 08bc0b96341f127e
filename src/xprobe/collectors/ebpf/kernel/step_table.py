"""Stores the steps that read values in the maps of values.c, where a hit finds them by its slot."""

from collections.abc import Sequence
from typing import Any

from xprobe.collectors.ebpf.kernel.site_table import too_many_probes
from xprobe.collectors.ebpf.layout import XP, xp
from xprobe.collectors.ebpf.values.steps import Reading, Step


class StepTable:
    """Fills the mapped arrays `readings` and `steps`. Points with the same steps share them."""

    def __init__(self, readings: Any, steps: Any) -> None:
        self._readings, self._steps = readings, steps
        # Each list ends with an unused step, which is XP_STEP_STOP. The first list is empty.
        self._starts: dict[tuple[Step, ...], int] = {(): 0}
        self._used = 1

    def store(self, slot: int, reading: Reading) -> None:
        self._readings[slot] = xp.reading(
            begin_step=self._start_of(reading.at_begin),
            end_step=self._start_of(reading.at_end),
            states_if_evicted=sum(XP.VALUE_EVICTED << 8 * cell.number for cell in reading.cells),
            is_held=reading.is_held,
            is_deferred=reading.is_deferred,
        )

    def _start_of(self, steps: Sequence[Step]) -> int:
        """Returns where a list starts, and stores it if it is new."""
        if (key := tuple(steps)) not in self._starts:
            if self._used + len(steps) >= len(self._steps):
                raise too_many_probes()
            for index, step in enumerate(steps, self._used):
                self._steps[index] = xp.step(**step._asdict())
            self._starts[key] = self._used
            self._used += len(steps) + 1
        return self._starts[key]
