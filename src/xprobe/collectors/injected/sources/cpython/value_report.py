"""Says which values no selected function has, and why others were null, cut or only an identity."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from xprobe.agent.layout import XP
from xprobe.collectors.injected.sources.base import CountNotice
from xprobe.collectors.injected.sources.cpython.outline import Outline
from xprobe.collectors.injected.sources.cpython.values import (
    conditions_in_agent,
    is_key,
    mask_of,
    python_values,
    root_of,
)
from xprobe.common_notices import ValueMissing
from xprobe.notices import NoticeCode
from xprobe.selectors import Query, Selector
from xprobe.text import close_names, did_you_mean, listing, shorten
from xprobe.values import Value
from xprobe.values.limits import CUT

_MOST_PARAMETERS = 5000


@dataclass
class _Functions:
    """Sums up the functions of one selector that have been seen, loaded or running."""

    # This has a bit for each value that one of them has.
    mask: int = 0
    # The keys are their parameters, in the order in which they were seen.
    parameters: dict[str, None] = field(default_factory=dict)


class ValueReport:
    """Gathers what the agents of one recording report about values."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self.values = python_values(query)
        self.conditions = [
            condition for value in self.values for condition in conditions_in_agent(query, value)
        ]
        self._functions: dict[str, _Functions] = {}
        self._outlines: dict[tuple[int, int], Outline] = {}

    def add_function(self, selector: Selector, parameters: Iterable[str], mask: int = 0) -> None:
        """Notes a function of a selector. `mask` has the values that an agent found it to have."""
        functions = self._functions.setdefault(selector.text, _Functions())
        names = dict.fromkeys(parameters)
        functions.mask |= mask
        for index, value in enumerate(self.values):
            if value.needs_return or root_of(value) in names:
                functions.mask |= 1 << index
        if len(functions.parameters) < _MOST_PARAMETERS:
            functions.parameters |= names

    def add_outline(self, identifier: int, text: str) -> None:
        """Takes an `XP_ENTRY_OUTLINE`. Only the first for each value and reason is kept."""
        index, why, step = identifier.to_bytes(8, "little")[:3]
        if index < len(self.values) and why < XP.WHYS:
            self._outlines.setdefault((index, why), Outline(self.values[index], step, text))

    def names_for(self, selector: Selector) -> list[str]:
        """Returns the names of the values that are read from a selector's calls."""
        missing = self._missing(selector)
        return [value.name for value in self._query.values_for(selector) if value not in missing]

    def missing(self, selector: Selector) -> Iterator[ValueMissing]:
        """Yields a notice for each value whose parameter no known function of a selector has."""
        for value in self._missing(selector):
            root, known = root_of(value), list(self._functions[selector.text].parameters)
            hints = did_you_mean(close_names(root, known))
            others = f"The parameters are {listing(known, 12)}." if known else "There are none."
            reason = f"No function of it has a parameter {root}. {hints[0] if hints else others}"
            yield ValueMissing.of(selector.text, value, reason)

    def counts(self, totals: Any, status: Any) -> dict[str, int]:
        """Returns the counts of one process, from its ring's totals and its Python status."""
        counts = {
            _key(index, why): totals.shortfalls[index][why] for index, why in self._shortfalls()
        }
        return counts | ({"left_out": status.left_out} if self.conditions else {})

    def count_notices(self) -> dict[str, CountNotice]:
        """Returns the notice for each key of `counts`."""
        notices = {_key(index, why): self._notice(index, why) for index, why in self._shortfalls()}
        conditions = listing([condition.text for condition in self.conditions])
        notices["left_out"] = CountNotice(
            NoticeCode.WHERE_FILTER,
            "Python call",
            f"{{}} failed --where ({conditions}) inside the target, and left no events.",
        )
        return notices

    def _missing(self, selector: Selector) -> list[Value]:
        if not (functions := self._functions.get(selector.text)):
            return []
        lacking = mask_of(self._query, selector) & ~functions.mask
        return [value for index, value in enumerate(self.values) if lacking >> index & 1]

    def _shortfalls(self) -> Iterator[tuple[int, int]]:
        """Yields each value's index with each `xp_why` that is worth a notice."""
        for index, value in enumerate(self.values):
            for why in range(XP.WHY_CUT, XP.WHYS):
                # An identity is just what a key needs.
                if why != XP.WHY_OBJECT or not is_key(self._query, value):
                    yield index, why

    def _notice(self, index: int, why: int) -> CountNotice:
        value = self.values[index]
        name = shorten(value.name)
        if why == XP.WHY_CUT:
            text = (
                f"In {{}}, {name} was cut, and has {CUT} there. A string keeps "
                f"{XP.LONGEST_STRING:,} bytes. A list keeps {XP.MOST_ITEMS} items, "
                f"{XP.LONGEST_VALUE // 1024} KiB and {XP.DEEPEST_LIST - 1} levels."
            )
            if is_key(self._query, value):
                text += " A cut string is followed by a hash of the whole, and so still pairs."
            return CountNotice(NoticeCode.VALUE_CUT, "call", text, [value.name])
        outline = self._outlines.get((index, why)) or Outline(value, 0, "")
        outcome = "only an object's type and address" if why == XP.WHY_OBJECT else "null"
        text = f"In {{}}, {name} is {outcome}. {outline.explain(why)}"
        return CountNotice(NoticeCode.VALUE_UNREADABLE, "call", text, [value.name])


def _key(index: int, why: int) -> str:
    return f"python value {index}, why {why}"
