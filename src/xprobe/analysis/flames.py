"""A capture as weighted stacks, for flame graphs: its samples, or without any, its spans."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby

from xprobe.analysis.shapes import Shapes
from xprobe.analysis.spans import pair_spans
from xprobe.analysis.stacks import Function, Stacks, function_of
from xprobe.analysis.tree import call_tree
from xprobe.capture.database import fetch_rows
from xprobe.capture.store import Capture
from xprobe.errors import Code, XprobeError
from xprobe.events import Frame

Path = tuple[Function, ...]  # outermost first

_CUT_OFF = Frame(name="[cut off]")
_IN_ORDER = """SELECT sampler, source, pid, tid, stack FROM sampled
ORDER BY sampler, source, pid, tid, ts_ns, line"""


@dataclass(frozen=True)
class Flame:
    title: str
    # None for spans, whose weights are nanoseconds of self time. A sample weighs 1.
    sampler: str | None
    # What a weight of 1 stands for, if that is known.
    unit_ns: float | None
    paths: list[tuple[Path, int]]


def flames(capture: Capture) -> list[Flame]:
    if found := list(_of_samples(capture)) or list(_of_spans(capture)):
        return found
    raise XprobeError(
        Code.NO_MATCHED_SAMPLES,
        "There are no stacks to export: the capture holds neither samples nor whole spans.",
        ["Record some with -e cpu:sample or -e python:sample."],
    )


def _of_samples(capture: Capture) -> Iterator[Flame]:
    """One for each sampler and thread, in order of time."""
    stacks = Stacks(capture)

    @cache
    def weighted(source: int, stack_id: int | None) -> tuple[Path, int]:
        stack = stacks.get(source, stack_id)
        # Without the mark, the outermost frame that is left would pass for a root.
        frames = [*(stack.frames or [Frame()]), *[_CUT_OFF] * stack.cut_off]
        return tuple(map(function_of, reversed(frames))), 1

    rows = fetch_rows(capture.database, _IN_ORDER)
    for (sampler, index, pid, tid), same in groupby(rows, key=lambda row: row[:4]):
        source = capture.sources[index]
        thread = source.threads.get((pid, tid))
        title = f"{sampler}:sample of {(thread and thread.name) or 'thread'} (pid {pid}, tid {tid})"
        title += f" in {source.label}" * (len(capture.sources) > 1)
        unit_ns = next((1e9 / each for each in stacks.frequencies_hz([index], sampler)), None)
        yield Flame(title, sampler, unit_ns, [weighted(index, row[4]) for row in same])


def _of_spans(capture: Capture) -> Iterator[Flame]:
    shapes = Shapes(capture).all
    capture.warnings += pair_spans(capture.database, shapes, with_lines=True)
    tree = call_tree(capture.database, shapes, {each.id for each in shapes}, capture.warnings)
    paths: list[Path] = []
    for node in tree:
        above = () if node.parent is None else paths[node.parent]
        paths.append((*above, (node.name, None, None)))
    weighted = [(path, node.self_ns) for path, node in zip(paths, tree, strict=True)]
    if weighted := [each for each in weighted if each[1] > 0]:
        yield Flame("spans", None, 1, weighted)
