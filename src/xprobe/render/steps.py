"""Prints what bounds the steps, the table of steps, and why the GPU was idle."""

from collections.abc import Sequence
from heapq import nlargest

from rich.console import Console

from xprobe.analysis.gpu.results import Activity, DeviceUse, HostPlace, IdleCauses
from xprobe.analysis.steps.results import Bottleneck, Step
from xprobe.analysis.steps.wording import percent
from xprobe.render.measurements import duration
from xprobe.render.terminal import (
    TABLE_WIDTH,
    plain,
    print_heading,
    print_line,
    print_rest,
    print_table,
)
from xprobe.text import counted, shorten

PART_TITLES = ("compute", "exposed comm", "exposed copy", "idle", "overlap", "bound")
_MOST_STEPS = 12
_SLOWEST_STEPS = 5
# The causes of idle time are shown from this share of the time on.
_NOTABLE_IDLE = 0.05
# A row about idle time needs this share of it.
_SMALLEST_SHARE = 0.02
_ACTIVITIES: dict[Activity, str] = {
    "operator": "in operators",
    "function": "in functions, outside operators",
    "sync": "in synchronising calls",
    "gpu_call": "in CUDA or HIP calls",
    "syscall": "in syscalls",
    "gc": "collecting garbage",
    "gil": "waiting for the GIL",
    "other": "in no recorded call",
}


def print_bottleneck(console: Console, bottleneck: Bottleneck) -> None:
    """Prints the verdict and its findings."""
    subject = f" on {shorten(bottleneck.steps, 60)}" if bottleneck.steps else ""
    print_line(console, plain(f"Verdict{subject}: {bottleneck.text}.", "bold"))
    for finding in bottleneck.findings:
        print_line(console, f"{finding}.")


def print_steps(console: Console, all_steps: Sequence[Step]) -> None:
    """Prints the steps whose parts are known. Of many, it prints their mean and the slowest."""
    steps = [step for step in all_steps if step.bound]
    processes = len({(step.source, step.pid) for step in steps})
    has_ranks = len({step.rank for step in steps} - {None}) == processes
    is_narrow = console.width < TABLE_WIDTH
    shown = steps
    rows = []
    if len(steps) > _MOST_STEPS:
        shown = nlargest(_SLOWEST_STEPS, steps, key=lambda step: step.latency_ns)
        whole = [step for step in steps if not step.cut_short]
        rows.append([f"mean of {len(whole):,}", "", *_mean_cells(whole, is_narrow)])
    for step in shown:
        note = " (cut short)" if step.cut_short else " (slow)" if step.slow else ""
        who = step.rank if has_ranks else step.pid
        figures = duration(step.latency_ns), *part_cells(step, is_narrow)
        rows.append([f"{step.step}{note}", str(who), *figures])
    titles = ["step", "rank" if has_ranks else "pid", "latency", *PART_TITLES]
    if processes == 1:
        for row in (titles, *rows):
            del row[1]
    which = "Steps" if shown is steps else f"The slowest of {counted(len(steps), 'step')}"
    print_heading(console, f"{which}, and what the GPU did during each")
    print_table(console, titles, rows, text_columns=(0, len(titles) - 1))
    print_rest(console, len(steps) - len(shown))


def part_cells(row: Step | DeviceUse, is_narrow: bool) -> list[str]:
    """Returns the cells under `PART_TITLES`. A narrow table has the shares without their times."""
    overlap = "-" if row.overlap is None else percent(row.overlap)
    return [*_shares(_parts(row), is_narrow), overlap, row.bound or "-"]


def print_idle_causes(console: Console, bottleneck: Bottleneck) -> None:
    """Prints the causes of the idle time, and where the host was during its share."""
    if bottleneck.idle_share < _NOTABLE_IDLE:
        return
    causes = bottleneck.idle_causes
    main = {
        "the host had not launched the next work": causes.host_ns,
        "launch latency": causes.launch_ns,
        "a wait for another stream": causes.stream_wait_ns,
        "launched, but held back by something not recorded": causes.queued_ns,
        "the launch was not recorded": causes.unknown_ns,
    }
    idle_ns = sum(main.values())
    of = f", on {bottleneck.of}" if bottleneck.of else ""
    ranges = [(_name(place), place.ns) for place in causes.ranges]
    tables = {
        "cause": sorted(main.items(), key=lambda row: -row[1]),
        "the host was then in the range": ranges,
        "the host was then": _activity_rows(causes),
    }
    print_heading(console, f"Why the GPU was idle{of}")
    for title, rows in tables.items():
        least_ns = _SMALLEST_SHARE * idle_ns
        cells = [(what, duration(ns), percent(ns / idle_ns)) for what, ns in rows if ns >= least_ns]
        if cells:
            if title != "cause":
                console.print()
            prose = (0,) if title == "cause" else ()
            print_table(console, [title, "idle", "share"], cells, prose_columns=prose)


def _activity_rows(causes: IdleCauses) -> list[tuple[str, int]]:
    """Lists the host's activities, each followed by its largest calls."""
    if set(causes.activities) == {"other"}:
        return []
    rows = []
    for activity, ns in causes.activities.items():
        rows.append((_ACTIVITIES[activity], ns))
        rows += [
            (f"  {_name(call)}", call.ns) for call in causes.calls if call.activity == activity
        ]
    return rows


def _name(place: HostPlace) -> str:
    return shorten(place.name, 80)


def _parts(row: Step | DeviceUse) -> list[int]:
    parts = row.compute_ns, row.exposed_communication_ns, row.exposed_copy_ns, row.idle_ns
    return [ns or 0 for ns in parts]


def _shares(parts: Sequence[float], is_narrow: bool) -> list[str]:
    if is_narrow:
        return [percent(ns / sum(parts)) if ns else "-" for ns in parts]
    return [f"{duration(ns)} {percent(ns / sum(parts)):>4}" if ns else "-" for ns in parts]


def _mean_cells(steps: Sequence[Step], is_narrow: bool) -> list[str]:
    parts = [sum(column) / len(steps) for column in zip(*map(_parts, steps), strict=True)]
    communication_ns = sum(step.communication_ns or 0 for step in steps) / len(steps)
    overlap = percent(1 - parts[1] / communication_ns) if communication_ns else "-"
    return [duration(sum(parts)), *_shares(parts, is_narrow), overlap, ""]
