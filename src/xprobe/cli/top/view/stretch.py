"""Adds up the ticks of the last few seconds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from heapq import nlargest

from xprobe.cli.top.figures import Figures
from xprobe.cli.top.messages import TICK_NS, Function, Hot, RowKey, Tick, Totals, Use

# Values that never repeat would otherwise make each key slow.
MOST_ROWS = 1000


@dataclass
class Usage:
    """Adds up the `Use`s of one thread or process. `latest` has its name."""

    latest: Use
    cpu_ns: int = 0
    queued_ns: int = 0
    elapsed_ns: int = 0

    @property
    def cpu(self) -> float:
        return self.cpu_ns / max(self.elapsed_ns, 1)

    @property
    def queued(self) -> float:
        return self.queued_ns / max(self.elapsed_ns, 1)


class Stretch:
    """Gives the figures of the last `seconds` ticks of a history."""

    def __init__(self, history: Sequence[Tick], seconds: int) -> None:
        self.history = history
        self.ticks = [tick for tick in history if tick.index > history[-1].index - seconds]
        self.length_ns = sum(tick.end_ns - tick.start_ns for tick in self.ticks)
        self.may_lack_events = any(tick.may_lack_events for tick in self.ticks)
        self.samples = sum(tick.samples for tick in self.ticks)
        self._by_key: dict[int, dict[RowKey, list[Totals]]] = {}

    def rate(self, figures: Figures) -> float:
        return figures.count * TICK_NS / max(self.length_ns, 1)

    @cached_property
    def rows(self) -> dict[RowKey, list[Totals]]:
        """Gives the totals of the largest rows. While there is room, one that is quiet stays."""
        rows = self._all_rows
        if self.hidden_rows:
            weights = {key: sum(one.total_ns + one.instants for one in rows[key]) for key in rows}
            return {key: rows[key] for key in nlargest(MOST_ROWS, rows, key=weights.__getitem__)}
        quiet: dict[RowKey, list[Totals]] = {}
        for tick in reversed(self.history):
            if len(rows) + len(quiet) + len(tick.totals) > MOST_ROWS:
                break
            quiet |= {totals.key: [] for totals in tick.totals if totals.key not in rows}
        return rows | quiet

    @property
    def hidden_rows(self) -> int:
        return max(len(self._all_rows) - MOST_ROWS, 0)

    @cached_property
    def _all_rows(self) -> dict[RowKey, list[Totals]]:
        return _by_key(totals for tick in self.ticks for totals in tick.totals)

    def silent(self) -> list[str]:
        """Returns the selectors that had no instance."""
        latest = self.ticks[-1].silent if self.ticks else []
        return [text for text in latest if all(text in tick.silent for tick in self.ticks)]

    def trend(
        self, key: RowKey, seconds: int, figure: Callable[[Figures, Tick], float]
    ) -> list[float | None]:
        """Returns a figure for each second, oldest first.

        It is 0 for a second with no instance, and None for one whose events may be missing.
        """
        by_index = {tick.index: tick for tick in self.history}
        last = self.history[-1].index
        points: list[float | None] = []
        for index in range(max(last - seconds + 1, self.history[0].index), last + 1):
            if not (tick := by_index.get(index)) or tick.may_lack_events:
                points.append(None)
            elif parts := self._rows_of(tick).get(key):
                points.append(figure(Figures(parts), tick))
            else:
                points.append(0)
        return points

    def hot(self) -> list[Hot]:
        own: Counter[Function] = Counter()
        total: Counter[Function] = Counter()
        selectors: dict[Function, str | None] = {}
        for tick in self.ticks:
            for function, selector, own_samples, total_samples in tick.hot:
                own[function] += own_samples
                total[function] += total_samples
                # No one selector times a kernel's function that several syscalls reach.
                is_disputed = selectors.setdefault(function, selector) != selector
                if is_disputed:
                    is_kernel = function.kind == "kernel"
                    selectors[function] = None if is_kernel else selectors[function] or selector
        return [Hot(one, selectors[one], own[one], total[one]) for one in total]

    @cached_property
    def usages(self) -> list[Usage]:
        """Gives the usage of each process and thread that was there at the last look."""
        looks = [tick.uses for tick in self.ticks if tick.uses]
        # With very many threads, the last look may be older than the stretch.
        looks = looks or [tick.uses for tick in self.history if tick.uses][-1:]
        usages = {(use.pid, use.tid): Usage(use) for uses in looks[-1:] for use in uses}
        for uses in looks:
            for use in uses:
                if usage := usages.get((use.pid, use.tid)):
                    usage.cpu_ns += use.cpu_ns
                    usage.queued_ns += use.queued_ns
                    usage.elapsed_ns += use.elapsed_ns
        return list(usages.values())

    def places(self) -> dict[tuple[int, int], Counter[str]]:
        """Counts each thread's samples by function. With a tid of 0, it counts each process's."""
        places: dict[tuple[int, int], Counter[str]] = defaultdict(Counter)
        for tick in self.ticks:
            for (pid, tid, name), count in tick.places.items():
                places[pid, tid][name] += count
                places[pid, 0][name] += count
        return places

    def _rows_of(self, tick: Tick) -> dict[RowKey, list[Totals]]:
        if tick.index not in self._by_key:
            shown = (totals for totals in tick.totals if totals.key in self.rows)
            self._by_key[tick.index] = _by_key(shown)
        return self._by_key[tick.index]


def _by_key(parts: Iterable[Totals]) -> dict[RowKey, list[Totals]]:
    rows: dict[RowKey, list[Totals]] = {}
    for totals in parts:
        rows.setdefault(totals.key, []).append(totals)
    return rows
