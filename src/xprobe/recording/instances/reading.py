"""Tells native code where a query's values are in a line, and which of them pass `--where`."""

import ctypes
import json
import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from xprobe.kinds import FACETS
from xprobe.native import read_layout
from xprobe.selectors import Query
from xprobe.values import Condition

XP, xp = read_layout("instances")

# These keys and indexes lead from an event to one of its fields.
_Path = tuple[int | str, ...]

_ASK_CONDITION = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint32, ctypes.c_void_p, ctypes.c_uint32)
_OWN_FIELDS: dict[_Path, int] = {
    ("name",): XP.FIELD_NAME,
    ("probe",): XP.FIELD_PROBE,
    ("probe_hits",): XP.FIELD_PROBE_HITS,
    ("probe_ns",): XP.FIELD_PROBE_NS,
    ("clock",): XP.FIELD_CLOCK,
    ("device",): XP.FIELD_DEVICE,
    ("stream",): XP.FIELD_STREAM,
    ("attrs", "ret"): XP.FIELD_RET,
    ("attrs", "tail_call"): XP.FIELD_TAIL_CALL,
    # An event of a kind that has a facet has no other kind's.
    **{("attrs", facet): XP.FIELD_FACET for facet in FACETS.values()},
}
# Every integer that native code compares lies between this and its negative.
_FARTHEST_PIVOT = 10**31


class Reading:
    """Holds a `struct xp_line_reading` for a query, with all that it points to."""

    def __init__(self, query: Query) -> None:
        values = query.values_and_keys
        # This is the number of each value's field, by the value's name.
        self.fields = {value.name: number for number, value in enumerate(values)}
        self._values, self._where = values, query.where
        self._failure: Exception | None = None
        self._texts: list[ctypes.Array[ctypes.c_char]] = []
        bits = {path: 1 << number for path, number in _OWN_FIELDS.items()}
        for number, value in enumerate(values):
            path = ("attrs", *(value.attrs_path or ("values", value.name)))
            bits[path] = bits.get(path, 0) | 1 << number
        steps = self._make_steps(_tree_of(bits))
        self._steps = (xp.path_step * len(steps))(*steps)
        self._conditions = (xp.line_condition * len(self._where))(*map(self._compile, self._where))
        self._ask = _ASK_CONDITION(self.guarded(self._holds))
        self.native = xp.line_reading(
            steps=ctypes.addressof(self._steps),
            conditions=ctypes.addressof(self._conditions),
            condition_count=len(self._where),
            ask=ctypes.cast(self._ask, ctypes.c_void_p),
        )

    def guarded(self, callback: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps a callback from native code, so that `check` raises what it raised."""

        def call(*arguments: Any) -> Any:
            try:
                return 0 if self._failure else callback(*arguments)
            except Exception as error:
                self._failure = error
                return 0

        return call

    def check(self, had_memory: bool) -> None:
        """Raises if a native call has failed. It takes what that call returned."""
        if self._failure:
            raise self._failure
        if not had_memory:
            raise MemoryError

    def _holds(self, number: int, address: int, size: int) -> bool:
        return self._where[number].holds(json.loads(ctypes.string_at(address, size)))

    def _keep(self, text: str) -> tuple[int, int]:
        """Returns the address and the size of a lasting copy of a text."""
        self._texts.append(kept := ctypes.create_string_buffer(text.encode()))
        return ctypes.addressof(kept), len(kept) - 1

    def _make_steps(self, root: "_Node") -> list[Any]:
        """Returns a `struct xp_path_step` for each node, with each node's children side by side."""
        steps = [xp.path_step()]
        unvisited = deque([(root, steps[0])])
        while unvisited:
            node, step = unvisited.popleft()
            step.fields = node.fields
            step.first_child, step.child_count = len(steps), len(node.children)
            for key, child in node.children.items():
                steps.append(child_step := xp.path_step())
                if isinstance(key, str):
                    child_step.key, child_step.key_size = self._keep(key)
                else:
                    child_step.index = min(key, 2**63 - 1)
                unvisited.append((child, child_step))
        return steps

    def _compile(self, condition: Condition) -> Any:
        """Returns a `struct xp_line_condition`, whose answers all come from `Condition.holds`."""
        compiled = xp.line_condition(
            field=self.fields[condition.name], for_null=condition.holds(None)
        )
        value = self._values[compiled.field]
        begins, ends = 1 << XP.PHASE_BEGIN, 1 << XP.PHASE_END
        compiled.phases = (
            begins | ends if value.attrs_path else ends if value.needs_return else begins
        )
        if condition.regex:
            return compiled
        literal, text = condition.literal, condition.literal_text
        pivot = math.floor(literal) if isinstance(literal, int | float) else 0
        pivot = max(-_FARTHEST_PIVOT, min(pivot, _FARTHEST_PIVOT))
        compiled.has_pivots = True
        compiled.pivot_high, compiled.pivot_low = divmod(pivot, 2**64)
        compiled.for_integers[:] = [condition.holds(pivot + step) for step in (-1, 0, 1)]
        compiled.pivot_text, compiled.pivot_text_size = self._keep(text)
        compiled.for_strings[:] = [condition.holds(string) for string in ("", text, text + " ")]
        return compiled


@dataclass
class _Node:
    # This has a bit for each field whose path ends here.
    fields: int = 0
    children: "dict[int | str, _Node]" = field(default_factory=dict)


def _tree_of(bits: Mapping[_Path, int]) -> _Node:
    root = _Node()
    for path, fields in bits.items():
        node = root
        for key in path:
            node = node.children.setdefault(key, _Node())
        node.fields = fields
    return root
