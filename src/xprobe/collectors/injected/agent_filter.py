"""Decides which of the agent's events the selectors ask for."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xprobe.agent.layout import XP
from xprobe.selectors import EventKey, Selector


class _Companions(NamedTuple):
    selectors: Sequence[Selector]
    needed_by: Sequence[Selector]


class AgentFilter:
    """Holds a session's selectors, and remembers which of them have yet to match an event.

    A *companion* is a selector that the user did not name, whose events give those of another
    selector their meaning. Its events are written, but count towards no limit.
    """

    def __init__(self, selectors: Sequence[Selector], counted: Selector | None) -> None:
        """Takes the selectors. `--samples` counts the events of `counted`, or else whole spans."""
        self.selectors = list(selectors)
        self.unmatched = list(selectors)
        self._counted = counted
        self._companions: list[_Companions] = []

    @property
    def with_companions(self) -> list[Selector]:
        """Lists every selector whose events are to be written."""
        companions = [selector for group in self._companions for selector in group.selectors]
        return self.selectors + companions

    def add_companions(self, selectors: Sequence[Selector], needed_by: Sequence[Selector]) -> None:
        """Records `selectors` too, until all of `needed_by` have been given up."""
        self._companions.append(_Companions(selectors, needed_by))

    def give_up(self, selectors: Iterable[Selector]) -> None:
        """Stops asking for the selectors' events, and for companions that only they needed."""
        gone = list(selectors)
        self.selectors = [selector for selector in self.selectors if selector not in gone]
        self.unmatched = [selector for selector in self.unmatched if selector not in gone]
        self._companions = [
            group
            for group in self._companions
            if any(selector in self.selectors for selector in group.needed_by)
        ]

    def selecting(self, key: EventKey) -> list[Selector]:
        """Returns the selectors and companions that select events with this key."""
        return [selector for selector in self.with_companions if selector.matches(key)]

    def match(self, selectors: Sequence[Selector], is_instant: bool) -> int:
        """Marks the selectors as matched, and returns the `xp_selection` for an event of theirs.

        Its bits say which ends of the event are written, and which count towards `--samples`.
        """
        self.unmatched = [selector for selector in self.unmatched if selector not in selectors]
        if is_instant:
            return self._bits(selectors, "instant", XP.TAKE_END, XP.COUNT_END)
        begin = self._bits(selectors, "begin", XP.TAKE_BEGIN, XP.COUNT_BEGIN)
        bits = begin | self._bits(selectors, "end", XP.TAKE_END, XP.COUNT_END)
        if bits and all(selector.is_context for selector in selectors):
            bits |= XP.TAKE_AS_CONTEXT
        return bits

    def _bits(self, selectors: Sequence[Selector], phase: str, take: int, count: int) -> int:
        takers = [selector for selector in selectors if selector.matches_phase(phase)]
        if not takers:
            return 0
        if self._counted:
            is_counted = self._counted in takers
        else:
            is_named = any(taker in self.selectors and not taker.is_context for taker in takers)
            is_counted = is_named and phase != "begin"
        return take | count if is_counted else take
