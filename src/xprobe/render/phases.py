"""Prints the phases of steps, and the compilations in them."""

from collections.abc import Sequence
from heapq import nlargest

from rich.console import Console

from xprobe.analysis.steps.phases.growth import word_compilation
from xprobe.analysis.steps.phases.results import PHASES
from xprobe.analysis.steps.results import Step
from xprobe.render.measurements import duration
from xprobe.render.terminal import (
    TABLE_WIDTH,
    plain,
    print_heading,
    print_line,
    print_rest,
    print_table,
)
from xprobe.text import listing

_MOST_PROCESSES = 8
_SLOWEST_STEPS = 3
_MOST_COMPILATIONS = 5


def print_phases(console: Console, all_steps: Sequence[Step]) -> None:
    """Prints the mean step of each process and the slowest steps, if their phases are known."""
    processes: dict[tuple[int, int], list[Step]] = {}
    for step in all_steps:
        if step.phases_ns and not step.cut_short:
            processes.setdefault((step.source, step.pid), []).append(step)
    if not processes:
        return
    ranks = {own[0].rank for own in processes.values()} - {None}
    key = None if len(processes) == 1 else "rank" if len(ranks) == len(processes) else "pid"
    several = [own for own in processes.values() if len(own) > 1]
    is_narrow = console.width < TABLE_WIDTH
    rows = [_row(f"mean of {len(own):,}", own, key, is_narrow) for own in several[:_MOST_PROCESSES]]
    steps = (step for own in processes.values() for step in own)
    for step in nlargest(_SLOWEST_STEPS, steps, key=lambda step: step.latency_ns):
        rows.append(_row(f"step {step.step}", [step], key, is_narrow))
    print_heading(console, "Phases on the host: the mean step, and the slowest")
    print_table(console, ["", *([key] if key else []), "latency", *PHASES], rows)
    print_rest(console, len(several) - _MOST_PROCESSES)
    _print_unseen(console, all_steps)
    _print_compilations(console, all_steps, key)


def _row(title: str, steps: Sequence[Step], key: str | None, is_narrow: bool) -> list[str]:
    """Returns the cells of some steps' mean. A narrow table has the times without their shares."""
    totals = [sum(step.phases_ns[phase] for step in steps if step.phases_ns) for phase in PHASES]
    cells = [f"{duration(ns / len(steps))} {ns / sum(totals):4.0%}" if ns else "-" for ns in totals]
    if is_narrow:
        cells = [duration(ns / len(steps)) if ns else "-" for ns in totals]
    who = [str(getattr(steps[0], key))] if key else []
    return [title, *who, duration(sum(totals) / len(steps)), *cells]


def _print_unseen(console: Console, steps: Sequence[Step]) -> None:
    seen = {phase for step in steps for phase, ns in (step.phases_ns or {}).items() if ns}
    if unseen := [phase for phase in PHASES[:-1] if phase not in seen]:
        text = f"Nothing marks {listing(unseen)}, so any such time counts as other."
        print_line(console, plain(text, "dim"))


def _print_compilations(console: Console, steps: Sequence[Step], key: str | None) -> None:
    found = [(step, one) for step in steps for one in step.compilations or ()]
    if not found:
        return
    print_heading(console, "torch.compile, longest first")
    for step, one in nlargest(_MOST_COMPILATIONS, found, key=lambda item: item[1].ns):
        where = f" of {key} {getattr(step, key)}" if key else ""
        print_line(
            console, f"{duration(one.ns)} in step {step.step}{where}: ", word_compilation(one)
        )
    print_rest(console, len(found) - _MOST_COMPILATIONS)
