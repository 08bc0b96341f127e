"""Implements `measure` on stack samples: finds where they fell, and what to time next."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from xprobe.analysis.groups import EventGroup, EventGroups, id_list
from xprobe.analysis.measure.results import Key
from xprobe.analysis.profiles.results import HotSpot, Profile
from xprobe.analysis.profiles.stacks import Function, Stack, Stacks, function_of
from xprobe.events import Frame, Notice
from xprobe.notices import NoticeCode

# The keys of `--by` that a sample has.
_KEYS = ("pid", "tid", "rank")
# Flawed stacks are worth a warning once they are this much of a sampler's.
_NOTABLE_SHARE = 0.1


def sample_selector(sampler: str) -> str | None:
    return f"{sampler}:sample" if sampler in ("cpu", "python") else None


def profiles(
    groups: EventGroups, chosen: Sequence[EventGroup], by: Sequence[Key], warnings: list[Notice]
) -> list[Profile]:
    """Returns a profile of the chosen samples for each sampler, and each value of the keys `by`.

    Notices about their flaws are added to `warnings`.
    """
    stacks = Stacks(groups.capture)
    keys = [key for key in by if key in _KEYS]
    columns = ", ".join(["sampler", *keys])
    rows = groups.capture.database.execute(
        f"SELECT {columns}, source, stack, count(*), max(ts_error_ns) "
        f"FROM {stacks.samples} AS samples "
        f"SEMI JOIN (FROM {groups.table} WHERE group_id IN ({id_list(chosen)})) AS chosen "
        "ON chosen.source = samples.source AND chosen.name = samples.name "
        "AND chosen.facet IS NOT DISTINCT FROM samples.facet GROUP BY ALL ORDER BY ALL"
    ).fetchall()
    found = []
    # The last four columns describe a stack, and those before them its profile.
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
    return sorted(found, key=lambda profile: (profile.sampler, -profile.samples))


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
        # A recursive function counts once for each sample.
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
    return sorted(spots, key=lambda spot: (-spot.self_samples, -spot.total_samples, spot.name))


def _selectors(frames: list[Frame]) -> Iterator[str | None]:
    """Yields the selector that would time each frame, outermost first.

    A kernel function is timed by the syscall that it works for.
    """
    syscall = None
    for frame in reversed(frames):
        if frame.kind == "kernel":
            syscall = syscall or frame.selector
        yield syscall if frame.kind == "kernel" else frame.selector


def _agreed(selectors: set[str | None], is_kernel: bool) -> str | None:
    """Picks one of the selectors that a function had in different stacks.

    A kernel function that several syscalls reach gets none, as no one of them times it.
    """
    return None if is_kernel and len(selectors) > 1 else min(filter(None, selectors), default=None)


def _caveats(found: list[Profile]) -> Iterator[Notice]:
    """Warns of each sampler that has many unnamed or incomplete stacks."""
    for sampler, same in groupby(found, key=lambda profile: profile.sampler):
        own, selector = list(same), sample_selector(sampler)
        samples = sum(profile.samples for profile in own)
        unknown = sum(profile.unknown_share * profile.samples for profile in own) / samples
        cut_off = sum(profile.cut_off_share * profile.samples for profile in own) / samples
        gaps = sum(profile.gaps_share * profile.samples for profile in own) / samples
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
