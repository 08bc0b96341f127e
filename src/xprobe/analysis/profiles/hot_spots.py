"""`measure` on samples: where they fell, and what to time next."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from xprobe.analysis.measure.results import HotSpot, Key, Profile
from xprobe.analysis.profiles.stacks import Function, Stack, Stacks, function_of
from xprobe.analysis.shapes import Shape, id_list
from xprobe.capture.store import Capture
from xprobe.events import Frame, Notice
from xprobe.notices import NoticeCode

_KEYS = ("pid", "tid", "rank")
# Flawed stacks are worth a warning once they are this much of a sampler's.
_NOTABLE_SHARE = 0.1


def sample_selector(sampler: str) -> str | None:
    return f"{sampler}:sample" if sampler in ("cpu", "python") else None


def profiles(
    capture: Capture, shapes: Sequence[Shape], by: Sequence[Key], warnings: list[Notice]
) -> list[Profile]:
    """One for each sampler, and for each value of those keys that a sample has."""
    stacks, keys = Stacks(capture), [key for key in by if key in _KEYS]
    group = ", ".join(["sampler", *keys])
    rows = capture.database.execute(
        f"SELECT {group}, source, stack, count(*), max(ts_error_ns) FROM sampled "
        f"SEMI JOIN (FROM shapes WHERE shape IN ({id_list(shapes)})) AS chosen "
        "ON chosen.source = sampled.source AND chosen.name = sampled.name "
        "AND chosen.facet IS NOT DISTINCT FROM sampled.facet GROUP BY ALL ORDER BY ALL"
    ).fetchall()
    found = []
    for (sampler, *values), same in groupby(rows, key=lambda row: row[:-4]):
        sources, ids, counts, errors = zip(*(row[-4:] for row in same), strict=True)
        frequencies = stacks.frequencies_hz(set(sources), sampler)
        if len(frequencies) > 1:
            message = (
                f"The {sampler} samples were taken at different frequencies and each counts once, "
                "so the captures with the higher ones weigh more."
            )
            warnings.append(Notice(code=NoticeCode.MIXED_FREQUENCIES, message=message))
        fields: dict[str, Any] = dict(zip(keys, values, strict=True))
        fields["frequency_hz"] = min(frequencies) if len(frequencies) == 1 else None
        if error_ns := max(filter(None, errors), default=None):
            fields["ts_error_ns"] = error_ns
        counted = list(zip(map(stacks.get, sources, ids), counts, strict=True))
        found.append(_profile(sampler, counted, fields))
    warnings += _caveats(found)
    return sorted(found, key=lambda each: (each.sampler, -each.samples))


def _profile(sampler: str, counted: list[tuple[Stack, int]], fields: dict[str, Any]) -> Profile:
    samples = sum(count for _, count in counted)
    unknown = sum(count for stack, count in counted if stack.is_unknown)
    cut_off = sum(count for stack, count in counted if stack.cut_off)
    with_gaps = sum(count for stack, count in counted if stack.has_gaps)
    return Profile(
        sampler=sampler,
        selector=sample_selector(sampler),
        samples=samples,
        unknown_share=unknown / samples,
        cut_off_share=cut_off / samples,
        gaps_share=with_gaps / samples,
        hot_spots=_hot_spots(counted, samples),
        **fields,
    )


def _hot_spots(counted: list[tuple[Stack, int]], samples: int) -> list[HotSpot]:
    own: Counter[Function] = Counter()
    total: Counter[Function] = Counter()
    selectors: dict[Function, set[str | None]] = {}
    for stack, count in counted:
        frames = stack.frames or [Frame()]
        functions = list(map(function_of, frames))
        own[functions[0]] += count
        # A recursive function is on the stack once.
        total.update(dict.fromkeys(functions, count))
        for function, selector in zip(reversed(functions), _selectors(frames), strict=True):
            selectors.setdefault(function, set()).add(selector)
    spots = [
        HotSpot(
            name=function[0],
            kind=function[1],
            file=function[2],
            selector=_agreed(selectors[function], is_kernel=function[1] == "kernel"),
            self_samples=own[function],
            total_samples=count,
            self_share=own[function] / samples,
            total_share=count / samples,
        )
        for function, count in total.items()
    ]
    return sorted(spots, key=lambda each: (-each.self_samples, -each.total_samples, each.name))


def _selectors(frames: list[Frame]) -> Iterator[str | None]:
    """Outermost first. A kernel function is timed by the syscall that it works for."""
    syscall = None
    for frame in reversed(frames):
        if frame.kind == "kernel":
            syscall = syscall or frame.selector
        yield syscall if frame.kind == "kernel" else frame.selector


def _agreed(selectors: set[str | None], is_kernel: bool) -> str | None:
    """No one syscall times a kernel function that others reach too."""
    return None if is_kernel and len(selectors) > 1 else min(filter(None, selectors), default=None)


def _caveats(found: list[Profile]) -> Iterator[Notice]:
    for sampler, same in groupby(found, key=lambda each: each.sampler):
        group, selector = list(same), sample_selector(sampler)
        samples = sum(each.samples for each in group)
        unknown = sum(each.unknown_share * each.samples for each in group) / samples
        cut_off = sum(each.cut_off_share * each.samples for each in group) / samples
        gaps = sum(each.gaps_share * each.samples for each in group) / samples
        if unknown >= _NOTABLE_SHARE:
            message = (
                f"{unknown:.0%} of the {sampler} samples are in code with no name. Install its "
                "debug symbols, or have its JIT write /tmp/perf-PID.map."
            )
            yield Notice(code=NoticeCode.UNKNOWN_FRAMES, message=message, selector=selector)
        if max(cut_off, gaps) >= _NOTABLE_SHARE:
            message = (
                f"Of the {sampler} stacks, {cut_off:.0%} are cut off and {gaps:.0%} skip a caller, "
                "so totals are too low; self figures are right. Unless the stacks are very deep, "
                "the code lacks frame pointers: build it with -fno-omit-frame-pointer. For Python, "
                "use python:sample or `python -X perf`."
            )
            yield Notice(code=NoticeCode.STACKS_INCOMPLETE, message=message, selector=selector)
