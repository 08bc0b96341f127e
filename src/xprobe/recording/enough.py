"""Decides when a recording that looks for the unit of work has seen enough."""

import time

_S = 10**9
# Many stalls come every few seconds, so a count alone is not enough.
_USUAL_NS, _FEWEST_INSTANCES = 10 * _S, 200
# The analysis of this many events takes some seconds.
_MOST_EVENTS, _SHORTEST_NS = 1_200_000, 3 * _S
_WITHOUT_UNIT_NS = 5 * _S
# This counts from before arming, and leaves time for the analysis within 30 s.
_LONGEST_NS = 20 * _S


class Enough:
    """Holds the rule. docs/first-minute.md states it too."""

    def __init__(self, may_have_unit: bool) -> None:
        self._may_have_unit = may_have_unit
        self._deadline_ns = time.monotonic_ns() + _LONGEST_NS
        self._first_instance_ns: int | None = None

    def is_reached(self, elapsed_ns: int, events: int, instances: int) -> bool:
        if instances and self._first_instance_ns is None:
            self._first_instance_ns = elapsed_ns
        if time.monotonic_ns() >= self._deadline_ns:
            return elapsed_ns >= _SHORTEST_NS
        # A command may spend its first seconds starting up.
        working_ns = elapsed_ns - (self._first_instance_ns or 0)
        if events >= _MOST_EVENTS:
            return working_ns >= _SHORTEST_NS
        if not instances:
            return not self._may_have_unit and elapsed_ns >= _WITHOUT_UNIT_NS
        return working_ns >= _USUAL_NS and instances >= _FEWEST_INSTANCES
