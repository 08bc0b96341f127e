"""Keeps the latest slow instances and their captures, and chooses which to explain next."""

from dataclasses import dataclass

from xprobe.cli.top.budget import Budget
from xprobe.cli.top.messages import Cause, Explain, Explained, Found, Packed, Slow

# The list has so many of the latest, and so many of the worst, however old they are.
_LATEST, _WORST = 40, 10
_MOST_PACKED_BYTES = 16 << 20
# Unasked, `explain` takes what the rest of `top` leaves of this share of a core, but at least this
# fraction of what the rest takes. Time that it has saved lets it start at once.
_WHOLE_CPU_SHARE, _LEAST_FRACTION, _MOST_SAVED_S = 0.085, 0.25, 3.0
# It takes this share while the user is in the table of slow instances.
_WATCHED_CPU_SHARE = 0.25
# An instance with less than this share of the worst one's excess is minor, and so is one with less
# than this much. Minor ones are explained only with the time that is saved beyond this.
_MINOR_SHARE, _MINOR_NS, _RESERVE_S = 0.1, 5_000_000, 0.25
# One run of `explain` reads several captures, as much of its cost is the same for any number.
_MOST_CAPTURES, _MOST_BYTES = 6, 4 << 20
_MARGIN_NS = 20_000_000


@dataclass(eq=False)
class Entry:
    """Holds a slow instance. It has no cause until `explain` has had its turn."""

    slow: Slow
    capture: Packed | None
    timed: tuple[str, ...]
    cause: Cause | None = None
    # The user has opened it, or `explain` is at work on it.
    is_wanted: bool = False
    is_asked: bool = False


class SlowList:
    def __init__(self) -> None:
        # The oldest is first.
        self.entries: list[Entry] = []
        self._asked: list[Entry] = []
        self._budget = Budget(0, _MOST_SAVED_S, at_first=_RESERVE_S)
        self._watched_budget = Budget(_WATCHED_CPU_SHARE, _MOST_SAVED_S, at_first=_MOST_SAVED_S)
        self._payer: Budget | None = None
        self.is_watched = False

    def add(self, found: Found, timed: tuple[str, ...]) -> None:
        cause = None if found.capture else Cause(f"no context: {found.why_not}")
        new = [Entry(slow, found.capture, timed, cause) for slow in found.instances]
        entries = sorted(self.entries + new, key=lambda entry: entry.slow.end_ns)
        worst_first = sorted(entries, key=lambda entry: -entry.slow.excess_ns)
        kept = {*entries[-_LATEST:], *worst_first[:_WORST]}
        kept |= {entry for entry in entries if entry.is_wanted and not entry.cause}
        self.entries = [entry for entry in entries if entry in kept]
        self._free_captures([entry for entry in worst_first if entry in kept])

    def note_other_costs(self, share: float) -> None:
        """Takes the share of a core that the recorder and the view have lately used."""
        self._budget.spend(0)
        self._budget.per_second = max(_WHOLE_CPU_SHARE - share, _LEAST_FRACTION * share)

    def want(self, entry: Entry) -> None:
        """Has an instance explained next. A paused view may still show one that has left."""
        entry.is_wanted = True
        if entry not in self.entries:
            self.entries.insert(0, entry)

    def next_request(self) -> Explain | None:
        """Returns what to ask the explainer now, if anything."""
        waiting = [entry for entry in self.entries if entry.cause is None]
        if self._asked or not waiting:
            return None
        if chosen := [entry for entry in waiting if entry.is_wanted]:
            self._payer = None
        elif self.is_watched and self._watched_budget.allows_work():
            chosen, self._payer = waiting[::-1], self._watched_budget
        elif chosen := self._affordable(waiting):
            self._payer = self._budget
        else:
            return None
        timed = chosen[0].timed
        captures = _apart([one.capture for one in chosen if one.capture and one.timed == timed])
        for entry in waiting:
            for capture in captures:
                if entry.timed == timed and (entry.capture is capture or _has(capture, entry.slow)):
                    # To save an instance is to save the capture that its cause is from.
                    entry.capture, entry.is_asked = capture, True
                    self._asked.append(entry)
                    break
        return Explain([entry.slow for entry in self._asked], captures, timed)

    def take_answer(self, answer: Explained) -> None:
        for entry, cause in zip(self._asked, answer.causes, strict=True):
            entry.cause = cause
        if self._payer:
            self._payer.spend(answer.cpu_s)
        self._asked = []

    def give_up(self, why: str) -> None:
        """Gives every instance that has no cause the reason why it will get none."""
        for entry in (*self.entries, *self._asked):
            entry.cause = entry.cause or Cause(why)
        self._asked = []

    def _affordable(self, waiting: list[Entry]) -> list[Entry]:
        """Returns the instances that the budget allows to be explained unasked, worst first."""
        if not self._budget.allows_work():
            return []
        if not self._budget.allows_work(reserve=_RESERVE_S):
            worst_ns = max(entry.slow.excess_ns for entry in self.entries[-_LATEST:])
            least_ns = max(_MINOR_SHARE * worst_ns, _MINOR_NS)
            waiting = [entry for entry in waiting if entry.slow.excess_ns >= least_ns]
        return sorted(waiting, key=lambda entry: -entry.slow.excess_ns)

    def _free_captures(self, worst_first: list[Entry]) -> None:
        """Keeps the captures within their memory. The newest one stays, and then the worst."""
        kept: set[Packed] = set()
        size = 0
        for entry in (self.entries[-1], *worst_first):
            if entry.capture and entry.capture not in kept:
                if kept and size + len(entry.capture.data) > _MOST_PACKED_BYTES:
                    entry.capture = None
                    entry.cause = entry.cause or Cause("no context: it made room for worse ones")
                else:
                    kept.add(entry.capture)
                    size += len(entry.capture.data)


def _apart(captures: list[Packed]) -> list[Packed]:
    """Returns the first captures that do not overlap, as many as one run should read."""
    chosen: list[Packed] = []
    for capture in captures:
        overlaps = any(
            capture.first_ns <= other.last_ns and other.first_ns <= capture.last_ns
            for other in chosen
        )
        fits = not chosen or capture.size + sum(other.size for other in chosen) <= _MOST_BYTES
        if fits and not overlaps and len(chosen) < _MOST_CAPTURES:
            chosen.append(capture)
    return chosen


def _has(capture: Packed, slow: Slow) -> bool:
    """Says whether an instance lies well inside a capture that was cut for another."""
    margin_ns = 2 * slow.median_ns + _MARGIN_NS
    return (
        capture.first_ns + margin_ns <= slow.start_ns and slow.end_ns <= capture.last_ns - margin_ns
    )
