"""Decides when a recording that looks for the unit of work has seen enough."""

import time

_S = 10**9
# Many stalls come every few seconds, so a count alone is not enough.
_USUAL_NS, _FEWEST_INSTANCES = 10 * _S, 200
_SHORTEST_NS, _WITHOUT_UNIT_NS = 3 * _S, 5 * _S
# The whole command is to end within 30 s. How long arming took shows how busy the host is, so as
# much is kept for the analysis, and some more for each event.
_BUDGET_NS, _ANALYSIS_NS_AN_EVENT = 26 * _S, 10_000


class Enough:
    """Holds the rule. docs/first-minute.md states it too."""

    def __init__(self, may_have_unit: bool) -> None:
        self._may_have_unit = may_have_unit
        self._began_ns = time.monotonic_ns()
        self._first_instance_ns: int | None = None

    def is_reached(self, elapsed_ns: int, events: int, instances: int) -> bool:
        spent_ns = time.monotonic_ns() - self._began_ns
        arming_ns = spent_ns - elapsed_ns
        if spent_ns + arming_ns + events * _ANALYSIS_NS_AN_EVENT >= _BUDGET_NS:
            return elapsed_ns >= _SHORTEST_NS
        if not instances:
            return not self._may_have_unit and elapsed_ns >= _WITHOUT_UNIT_NS
        # A command may spend its first seconds starting up.
        if self._first_instance_ns is None:
            self._first_instance_ns = elapsed_ns
        return elapsed_ns - self._first_instance_ns >= _USUAL_NS and instances >= _FEWEST_INSTANCES
