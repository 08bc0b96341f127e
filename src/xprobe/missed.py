"""Keeps track of the times for which processes of a recording ran without their probes."""

from collections.abc import Iterable, Sequence

from xprobe.events import Missed
from xprobe.kinds import PYTHON_KINDS
from xprobe.selectors import Selector

# This pid stands for all the processes that are not listed one by one. In its record, only the
# length of the time has a meaning.
OTHER_PROCESSES = 0
_MOST_LISTED = 1000
# A Python process that does any work lives for longer than this.
_BRIEF_NS = 100_000_000


def could_fire_in(selector: Selector, lifetime_ns: int) -> bool:
    """Says whether a selector could have fired in an unknown program that lived this briefly."""
    needs_python = selector.kind in (*PYTHON_KINDS, "torch") or selector.variant == "python"
    return lifetime_ns > _BRIEF_NS or not needs_python


def within(missed: Iterable[Missed] | None, first_ns: int, last_ns: int) -> list[Missed] | None:
    """Cuts missed times to a stretch. That of `OTHER_PROCESSES` may lie anywhere, and is kept."""
    cut = (
        gap
        if gap.pid == OTHER_PROCESSES
        else gap.model_copy(
            update={"start_ns": max(gap.start_ns, first_ns), "end_ns": min(gap.end_ns, last_ns)}
        )
        for gap in missed or ()
    )
    return [gap for gap in cut if gap.start_ns < gap.end_ns] or None


def total_ns(missed: Iterable[Missed]) -> int:
    """Adds up the time missed of each process. Time that several selectors missed counts once."""
    total = 0
    counted_until: dict[int, int] = {}
    for gap in sorted(missed, key=lambda gap: gap.start_ns):
        start_ns = max(gap.start_ns, counted_until.get(gap.pid, gap.start_ns))
        total += max(gap.end_ns - start_ns, 0)
        counted_until[gap.pid] = max(start_ns, gap.end_ns)
    return total


class MissedLog:
    """Collects `Missed` records in bounded memory, however many processes there are.

    Past a limit, further times are added up in one record, whose pid is `OTHER_PROCESSES`.
    """

    def __init__(self) -> None:
        self._listed: list[Missed] = []
        self._others: Missed | None = None
        self._open: dict[int, tuple[list[str], int]] = {}

    def add(self, pid: int, selectors: Sequence[str], start_ns: int, end_ns: int) -> None:
        if not selectors or end_ns <= start_ns:
            return
        missed = Missed(pid=pid, selectors=[*selectors], start_ns=start_ns, end_ns=end_ns)
        if pid != OTHER_PROCESSES and len(self._listed) < _MOST_LISTED:
            self._listed.append(missed)
        elif others := self._others:
            others.selectors = list(dict.fromkeys([*others.selectors, *selectors]))
            others.end_ns += end_ns - start_ns
        else:
            self._others = missed.model_copy(update={"pid": OTHER_PROCESSES})

    def extend(self, missed: Iterable[Missed]) -> None:
        for gap in missed:
            self.add(gap.pid, gap.selectors, gap.start_ns, gap.end_ns)

    def open(self, pid: int, selectors: Sequence[str], start_ns: int) -> None:
        """Starts a missed time that lasts until `close`. If one is open, its start stands."""
        if selectors:
            self._open.setdefault(pid, ([*selectors], start_ns))

    def close(self, pid: int, end_ns: int) -> None:
        if found := self._open.pop(pid, None):
            self.add(pid, *found, end_ns)

    def close_all(self, end_ns: int) -> None:
        for pid in list(self._open):
            self.close(pid, end_ns)

    def records(self) -> list[Missed]:
        return [*self._listed, self._others] if self._others else [*self._listed]

    def until(self, now_ns: int) -> list[Missed]:
        """Returns the records, with the times that are still open as if they ended then."""
        return self.records() + [
            Missed(pid=pid, selectors=selectors, start_ns=start_ns, end_ns=now_ns)
            for pid, (selectors, start_ns) in self._open.items()
        ]
