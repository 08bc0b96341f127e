"""Ranks the parts of some instances' time, and puts each into words."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

from xprobe.analysis.explain.causes import Cause
from xprobe.analysis.explain.results import Detail, Finding
from xprobe.analysis.explain.scenes.activity import GPU_IDLE
from xprobe.analysis.explain.stalls import WORK_PARTS
from xprobe.units import format_duration

_SMALLEST_SHARE = 0.01
_SMALLEST_DETAIL_SHARE = 0.05
_MOST_DETAILS = 5
_PHRASES = {
    "on_cpu": "work on a CPU",
    "run_queue": "waiting for a CPU",
    "throttled": "throttling by a CPU quota",
    "awaiting": "awaiting",
    "loop_blocked": "waiting for the event loop",
    "queued": "waiting for the server to take it up",
    "gc": "GC",
    "gil": "waiting for the GIL",
    "io": "I/O",
    "lock": "waiting for a lock or another thread",
    "sleep": "sleep",
    "page_fault": "page faults",
    "gpu_wait": "waiting for the GPU",
    "unknown": "unknown",
}
# The details of these parts already name the part.
_SELF_EVIDENT = ("run_queue", "throttled", "awaiting", "queued", "gc", "gil", "page_fault")


@dataclass(frozen=True)
class PartTime:
    """Holds the time of one part, or its growth, added up over some instances."""

    part: str
    ns: int
    instances: int
    # The details of those instances, and of one typical instance. Those of other parts are ignored.
    details: Counter[Cause]
    typical_details: Counter[Cause]
    # The waits for a CPU that count towards this work.
    queued_ns: int = 0

    @property
    def total_ns(self) -> int:
        return self.ns + self.queued_ns

    @cached_property
    def causes(self) -> list[tuple[Cause, int]]:
        """Lists what grew within the part, most first."""
        gains: dict[Cause, int] = defaultdict(int)
        # The typical instance's time is taken off once for each of the instances.
        for details, weight in ((self.details, 1), (self.typical_details, -self.instances)):
            for cause, ns in details.items():
                if cause.part == self.part:
                    gains[cause.without_who() if cause.who else cause] += weight * ns
        # One cause may have grown at another's expense, which the part does not show.
        all_gained: Counter[str] = Counter()
        for cause, ns in gains.items():
            if ns > 0:
                all_gained[_evidence_of(cause)] += ns
        least_ns = max(_SMALLEST_DETAIL_SHARE * self.ns, 1)
        scaled = [
            (cause, ns * self.ns // max(all_gained[_evidence_of(cause)], self.ns))
            for cause, ns in gains.items()
            if ns >= least_ns
        ]
        largest = sorted(scaled, key=lambda item: -item[1])[:_MOST_DETAILS]
        return [(self._with_who(cause), ns) for cause, ns in largest if ns >= least_ns]

    def _with_who(self, cause: Cause) -> Cause:
        """Adds the thread or task that has most of a cause's time, if one has."""
        whos: Counter[str] = Counter()
        for detail, ns in self.details.items():
            if detail.what == cause.what and detail.part == cause.part:
                whos[detail.who] += ns
        ((who, most_ns),) = whos.most_common(1)
        if 2 * most_ns > whos.total():
            return cause._replace(who=who)
        # On a busy host, a thread waits behind many tasks.
        rival = next((who for who, _ in whos.most_common() if who.startswith("behind ")), None)
        return cause._replace(who=f"{rival} and others") if rival else cause


@dataclass(frozen=True)
class Growth:
    """Holds the time that some instances spend beyond the typical one.

    With no typical instance, that is all of their time.
    """

    parts: list[PartTime]
    # The time that the shares are of. It includes the parts that are not listed.
    whole_ns: int

    def ranked(self) -> list[str]:
        """Lists the parts that have a notable share, largest first."""
        parts = (time for time in self.parts if time.part != GPU_IDLE)
        notable = (time for time in parts if self._share(time) >= _SMALLEST_SHARE)
        return [time.part for time in sorted(notable, key=lambda time: -time.total_ns)]

    def grown(self, part: str) -> list[tuple[Cause, int]]:
        """Lists what grew within one part, most first."""
        return self._time_of(part).causes

    def details(self, part: str) -> list[Detail]:
        return [Detail(part=part, what=_text(cause), ns=ns) for cause, ns in self.grown(part)]

    def finding(self, part: str, of_what: str, of_several: bool) -> Finding:
        """Puts one part into words. `of_what` names the time that its share is of."""
        time = self._time_of(part)
        what, more = _PHRASES[part], ""
        if causes := self.grown(part):
            cause, ns = causes[0]
            if ns < 0.9 * time.ns:
                more = f"; {_share_and_time(ns, time)} of that: {_text(cause)}"
            elif part in _SELF_EVIDENT and not _evidence_of(cause):
                what = _text(cause)
            else:
                more = f": {_text(cause)}"
        mean = format_duration(time.ns / time.instances)
        if of_several:
            mean += f" in each of {time.instances:,}" if time.instances > 1 else " in 1 of them"
        if time.queued_ns >= _SMALLEST_DETAIL_SHARE * time.total_ns:
            queued = format_duration(time.queued_ns / time.instances)
            when = "to do it" if part in WORK_PARTS else "afterwards"
            mean += f", and {queued} of waiting for a CPU {when}"
        return self._finding(time, f"{self._share(time):.0%} of {of_what} is {what} ({mean}){more}")

    def gpu_idle(self, is_growth: bool) -> Finding | None:
        """Puts the GPU's idle time into words, if there is a notable amount of it."""
        time = next((time for time in self.parts if time.part == GPU_IDLE), None)
        if not time or self._share(time) < _SMALLEST_SHARE:
            return None
        mean = format_duration(time.ns / time.instances)
        text = f"The GPU was idle for {mean}{' more' if is_growth else ''} in each, on average"
        if time.causes:
            cause, ns = time.causes[0]
            text += f"; for {_share_and_time(ns, time)} of that the host was {cause.what}"
        return self._finding(time, text)

    def _time_of(self, part: str) -> PartTime:
        return next(time for time in self.parts if time.part == part)

    def _share(self, time: PartTime) -> float:
        return min(time.total_ns / max(self.whole_ns, 1), 1.0)

    def _finding(self, time: PartTime, text: str) -> Finding:
        return Finding(
            part=time.part,
            share=self._share(time),
            excess_ns=time.total_ns,
            instances=time.instances,
            mean_ns=time.ns // time.instances,
            details=self.details(time.part),
            text=text,
        )


def _share_and_time(ns: int, time: PartTime) -> str:
    return f"{ns / time.ns:.0%} ({format_duration(ns / time.instances)})"


def _evidence_of(cause: Cause) -> str:
    """Says whether a cause comes from a span ("in"), from samples ("sampled") or from a wait ("").

    Causes with the same evidence never cover the same time twice.
    """
    first_word = cause.what.partition(" ")[0]
    return first_word if first_word in ("in", "sampled") else ""


def _text(cause: Cause) -> str:
    return ", ".join(filter(None, (cause.what, cause.who)))
