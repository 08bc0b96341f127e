"""What the agent adds to an NVTX call, which is mostly a reading of the clock."""

from functools import cache
from typing import NamedTuple

from xprobe.agent.ring import clock_cost_ns

# `just benchmark nvtx_cost` finds that a push and its pop take about as long as four readings.
_READINGS_A_RANGE = 4


class NvtxCost(NamedTuple):
    """A begin's cost is what lies inside its own range. With an end's, it is the whole."""

    begin_ns: int
    end_ns: int

    @property
    def mean_ns(self) -> int:
        return (self.begin_ns + self.end_ns) // 2


@cache
def nvtx_cost() -> NvtxCost:
    reading_ns = clock_cost_ns()
    return NvtxCost(reading_ns, reading_ns * (_READINGS_A_RANGE - 1))
