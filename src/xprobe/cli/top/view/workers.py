"""Makes the table of who does the work: threads, processes or ranks."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from xprobe.cli.top.figures import Figures
from xprobe.cli.top.messages import RowKey, Totals
from xprobe.cli.top.view.columns import figure_column, latency_columns, percent, text_column
from xprobe.cli.top.view.layout import Row, Table
from xprobe.cli.top.view.stretch import Stretch, Usage

GROUPINGS = ("threads", "processes", "ranks")


class _Worker(NamedTuple):
    """Describes a thread, a process or a rank."""

    name: str
    number: int
    rank: int | None
    cpu: float
    queued: float
    places: Counter[str]
    figures: Figures


def groupings_of(stretch: Stretch) -> list[str]:
    """Returns the groupings to choose from."""
    processes = [usage.latest for usage in stretch.usages if not usage.latest.tid]
    ranks = {use.rank for use in processes} - {None}
    return [*GROUPINGS[: 3 if ranks else 2]]


def usual_grouping(stretch: Stretch) -> str:
    processes = [usage.latest for usage in stretch.usages if not usage.latest.tid]
    if len({use.rank for use in processes} - {None}) > 1:
        return "ranks"
    return "processes" if len(processes) > 1 else "threads"


def workers_table(stretch: Stretch, grouping: str, span: RowKey | None) -> Table:
    """Returns the threads, processes or ranks. The last two have their figures of one span."""
    workers = _workers(stretch, grouping, stretch.rows.get(span, []) if span else [])
    title, number = {"threads": ("Threads", "tid"), "processes": ("Processes", "pid")}.get(
        grouping, ("Ranks", "procs")
    )
    has_figures = span and grouping != "threads"
    if span and has_figures:
        title = f"{title}, for {span.label}"
    is_ranks = grouping == "ranks"
    by_name = {"order": lambda one: one.rank} if is_ranks else {}
    columns = [
        text_column(title, lambda one: one.name, 18, share=2, **by_name),
        figure_column(number, lambda one: one.number, str, 7, dispensable=4 * is_ranks),
    ]
    if not is_ranks and any(one.rank is not None for one in workers):
        columns.append(figure_column("rank", lambda one: one.rank, str, 5, dispensable=2))
    columns += [
        figure_column("cpu", lambda one: one.cpu, percent, 6),
        figure_column("queued", lambda one: one.queued, percent, 7, dispensable=3),
        *(latency_columns(stretch, dispensable_max=1) if has_figures else ()),
        text_column("mostly in", _main_place, 16, share=2, dispensable=5, style=lambda one: "dim"),
    ]
    rows = [
        Row((one.number, one.rank), one, f"{one.name} {one.number} {_main_place(one)}")
        for one in workers
    ]
    remark = "None is left." if stretch.ticks else "Waiting for figures…"
    return Table(columns, rows, title if is_ranks else "cpu", [] if rows else [remark])


def _main_place(worker: _Worker) -> str:
    return "".join(name for name, _ in worker.places.most_common(1))


def _workers(stretch: Stretch, grouping: str, totals: Sequence[Totals]) -> list[_Worker]:
    places = stretch.places()
    by_pid: dict[int | None, list[Totals]] = defaultdict(list)
    for part in totals:
        by_pid[part.pid].append(part)

    def worker(name: str, number: int, usages: Sequence[Usage]) -> _Worker:
        uses = [usage.latest for usage in usages]
        return _Worker(
            name,
            number,
            uses[0].rank,
            cpu=sum(usage.cpu for usage in usages),
            queued=sum(usage.queued for usage in usages),
            places=sum((places[use.pid, use.tid] for use in uses), Counter()),
            figures=Figures(part for use in uses if not use.tid for part in by_pid[use.pid]),
        )

    if grouping == "threads":
        threads = (usage for usage in stretch.usages if usage.latest.tid)
        return [worker(one.latest.name, one.latest.tid, [one]) for one in threads]
    processes = [usage for usage in stretch.usages if not usage.latest.tid]
    if grouping == "processes":
        return [worker(one.latest.name, one.latest.pid, [one]) for one in processes]
    by_rank: dict[int | None, list[Usage]] = defaultdict(list)
    for usage in processes:
        by_rank[usage.latest.rank].append(usage)
    return [
        worker("no rank" if rank is None else f"rank {rank}", len(same), same)
        for rank, same in by_rank.items()
    ]
