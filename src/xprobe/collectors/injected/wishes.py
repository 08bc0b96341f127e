"""Which of the agent's events the selectors ask for."""

import re
from collections.abc import Iterable
from dataclasses import replace

from xprobe.agent.layout import XP
from xprobe.collectors.injected.cuda_names import KINDS
from xprobe.collectors.protocol import Request
from xprobe.kinds import FACETS, GPU_WORK_KINDS, PYTHON_KINDS
from xprobe.selectors import EventKey, Selector, parse_selector

_LAUNCHES = replace(parse_selector("cuda:api:*"), name_regex=re.compile("Launch|Memcpy|Memset"))
_WAITS = replace(_LAUNCHES, name_regex=re.compile("Synchronize|WaitEvent|Query"))

PYTHON_ENTRIES = {
    XP.ENTRY_CALL: "python",
    XP.ENTRY_GC: "gc",
    XP.ENTRY_SPAN: "span",
    XP.ENTRY_PYTHON_MARK: "mark",
}


class Wishes:
    def __init__(self, request: Request) -> None:
        self._request = request
        self.selectors = list(request.selectors)
        self.unmatched = list(request.selectors)
        # Work is placed in a range or span by the call that launched it, so that must be there too.
        self._companions: list[Selector] = []
        ranges = [
            replace(each, boundary=None) for each in self.selectors if each.variant == "range"
        ]
        ranges = ranges or [parse_selector("nvtx:range")] * request.with_ranges
        has_work = any(each.kind in GPU_WORK_KINDS for each in self.selectors)
        has_syncs = any(each.kind == "gpu_sync" for each in self.selectors)
        if ranges and (has_work or has_syncs) and not request.min_duration_ns:
            self._companions = ranges + [_LAUNCHES] * has_work + [_WAITS] * has_syncs
        elif (
            request.with_launches
            and has_work
            and not (request.min_duration_ns or request.aggregate)
        ):
            self._companions = [_LAUNCHES]
        self.depend_on_names = any(
            each.kind == "nvtx" and each.has_filters for each in self.selectors
        )

    @property
    def cuda(self) -> list[Selector]:
        return [each for each in self.selectors if each.is_gpu]

    @property
    def python(self) -> list[Selector]:
        return [each for each in self.selectors if each.kind in PYTHON_KINDS]

    @property
    def has_nvtx(self) -> bool:
        return bool(self.wanted & (XP.WANT_RANGES | XP.WANT_MARKS))

    @property
    def leaves_out_events(self) -> bool:
        """Whether some begins or ends of what is selected are not written."""
        request = self._request
        return bool(request.min_duration_ns or request.aggregate or request.counted)

    @property
    def leaves_out_nvtx(self) -> bool:
        return self.leaves_out_events or self.depend_on_names

    @property
    def wanted(self) -> int:
        """`xp_wanted` bits."""
        selectors = self.selectors + self._companions
        bits = {
            XP.WANT_MARKS if each.is_instant else XP.WANT_RANGES
            for each in selectors
            if each.kind == "nvtx"
        }
        bits |= {
            XP.WANT_GPU << kind for kind in KINDS for each in selectors if _is_of_kind(each, kind)
        }
        bits.add(XP.WANT_PYTHON * bool(self.python))
        if self._request.aggregate:
            by_place = any((each.device, each.stream) != (None, None) for each in selectors)
            bits |= {XP.WANT_TOTALS, XP.WANT_TOTALS_BY_PLACE * by_place}
        return int(sum(bits))

    def are_optional(self, selectors: Iterable[Selector]) -> bool:
        return self._request.is_overview or all(each.is_context for each in selectors)

    def give_up(self, selectors: Iterable[Selector]) -> None:
        gone = list(selectors)
        self.selectors = [each for each in self.selectors if each not in gone]
        self.unmatched = [each for each in self.unmatched if each not in gone]
        self._companions *= bool(self.cuda)

    def verdict(self, entry_type: int, domain: str, name: str) -> int:
        kind = PYTHON_ENTRIES.get(entry_type, "nvtx")
        is_instant = entry_type in (XP.ENTRY_MARK, XP.ENTRY_PYTHON_MARK)
        matching = self._matching(EventKey(kind, name, facet=domain))
        return self._verdict(
            [each for each in matching if each.is_instant == is_instant], is_instant
        )

    def gpu_verdict(self, kind: int, name: str, device: int, stream: int) -> int:
        event_kind, facet = KINDS[kind]
        if FACETS.get(event_kind) == "direction":
            facet = name.rpartition(" ")[2]
        key = EventKey(
            event_kind,
            name,
            None if device == XP.NO_PLACE else device,
            None if stream == XP.NO_PLACE else stream,
            facet,
        )
        return self._verdict(self._matching(key), kind == XP.GPU_CPU_FAULT)

    def _matching(self, key: EventKey) -> list[Selector]:
        return [each for each in self.selectors + self._companions if each.matches(key)]

    def _verdict(self, matching: list[Selector], is_instant: bool) -> int:
        """An `xp_verdict`."""
        self.unmatched = [each for each in self.unmatched if each not in matching]
        verdict, counted = 0, self._request.counted
        phases = [("instant" if is_instant else "end", XP.TAKE_END, XP.COUNT_END)]
        for phase, take, count in phases + [("begin", XP.TAKE_BEGIN, XP.COUNT_BEGIN)] * (
            not is_instant
        ):
            takers = [each for each in matching if each.matches_phase(phase)]
            is_named = any(each in self.selectors and not each.is_context for each in takers)
            is_sample = counted in takers if counted else is_named and phase != "begin"
            verdict |= (take | count * is_sample) if takers else 0
        return verdict


def _is_of_kind(selector: Selector, kind: int) -> bool:
    name, variant = KINDS[kind]
    return selector.kind == name and selector.variant in (None, variant)
