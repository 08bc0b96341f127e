"""Picks what the report shows of steps, and finds the kernels that take the most time."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from heapq import nlargest

from xprobe.analysis.groups import EventGroups, id_list
from xprobe.analysis.measure.results import Measurement
from xprobe.analysis.pairing.spans import SpanPairer
from xprobe.analysis.report.charts import Charted
from xprobe.analysis.report.labels import short_names
from xprobe.analysis.report.results import RowLabel, ShownStep, TopKernel
from xprobe.analysis.steps.results import Step
from xprobe.analysis.steps.spans import has_gpu_work

_MOST_MEANS, _MOST_STEPS = 64, 1000
_MOST_COMPILATIONS = 3
_TOP_KERNELS = 10


def shown_steps(groups: EventGroups, charted: Charted, steps: Sequence[Step]) -> list[ShownStep]:
    """Returns the mean step of each process, and then the slowest steps."""
    of_process: dict[tuple[int, int], list[Step]] = defaultdict(list)
    for step in steps:
        if not step.cut_short:
            of_process[step.source, step.pid].append(step)
    has_gpu = has_gpu_work(groups)
    shown = [_mean(own, has_gpu) for own in of_process.values() if len(own) > 1][:_MOST_MEANS]
    slowest = nlargest(_MOST_STEPS, steps, key=lambda step: step.latency_ns)
    lines = ", ".join(str(step.start_line) for step in slowest) or "NULL"
    query = f"SELECT line, coalesce(clock, 'monotonic') FROM event_rows WHERE line IN ({lines})"
    clocks = dict(groups.capture.database.execute(query).fetchall())
    for step in slowest:
        moment = charted.moment(step.source, clocks[step.start_line], step.start_ns)
        shown.append(
            ShownStep(
                step=step.step,
                pid=step.pid,
                rank=step.rank,
                clock=moment[0] if moment else None,
                at_ns=moment[1] if moment else None,
                latency_ns=step.latency_ns,
                phases_ns=step.phases_ns,
                gpu_ns=_gpu_ns(step) if has_gpu else None,
                bound=step.bound if has_gpu else None,
                cut_short=step.cut_short,
                compilations=step.compilations and step.compilations[:_MOST_COMPILATIONS],
            )
        )
    return shown


def _mean(steps: Sequence[Step], has_gpu: bool) -> ShownStep:
    return ShownStep(
        mean_of=len(steps),
        pid=steps[0].pid,
        rank=steps[0].rank,
        latency_ns=sum(step.latency_ns for step in steps) // len(steps),
        phases_ns=_mean_parts([step.phases_ns for step in steps]),
        gpu_ns=_mean_parts([_gpu_ns(step) for step in steps]) if has_gpu else None,
    )


def _mean_parts(all_parts: Sequence[Mapping[str, int] | None]) -> dict[str, int] | None:
    """Returns the mean of each part. With some steps unknown, it would not be that of all."""
    totals: Counter[str] = Counter()
    for parts in all_parts:
        if parts is None:
            return None
        totals.update(parts)
    return {part: ns // len(all_parts) for part, ns in totals.items()}


def _gpu_ns(step: Step) -> dict[str, int] | None:
    if not step.bound:
        return None
    return {
        "compute": step.compute_ns or 0,
        "communication": step.exposed_communication_ns or 0,
        "copy": step.exposed_copy_ns or 0,
        "idle": step.idle_ns or 0,
    }


def top_kernels(
    pairer: SpanPairer, rows: Sequence[Measurement], labels: Sequence[RowLabel]
) -> list[TopKernel]:
    """Returns the capture's kernels with the largest totals. `labels` are the first rows'."""
    groups = pairer.groups
    if not (kernels := [group for group in groups.all if group.kind == "kernel"]):
        return []
    query = f"""
        SELECT row_name, count(*), sum(end_ns - start_ns) AS ns,
            ns / sum(sum(end_ns - start_ns)) OVER ()
        FROM {pairer.pair(kernels)[0]} JOIN {groups.table} ON group_id = start_group
        WHERE group_id IN ({id_list(kernels)}) AND end_ns > start_ns
        GROUP BY row_name ORDER BY ns DESC, row_name LIMIT {_TOP_KERNELS}
    """
    found = groups.capture.database.execute(query).fetchall()
    short = short_names(("kernel", name) for name, *_ in found)
    places: dict[str, list[int]] = defaultdict(list)
    for place, (row, label) in enumerate(zip(rows, labels, strict=False)):
        if row.kind == "kernel" and not row.from_selector:
            places[row.name].append(place)
            # A kernel has the same short name throughout the page.
            short["kernel", row.name] = label.short_name
    return [
        TopKernel(
            name=name,
            short_name=short["kernel", name],
            row=places[name][0] if len(places[name]) == 1 else None,
            count=count,
            total_ns=total_ns,
            share=share,
        )
        for name, count, total_ns, share in found
    ]
