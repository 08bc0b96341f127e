"""Implements `measure` on stack samples: finds where they fell, and what to time next."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from xprobe.analysis.groups import EventGroup, EventGroups, id_list
from xprobe.analysis.measure.keys import Key
from xprobe.analysis.profiles.results import HotSpot, Profile
from xprobe.analysis.profiles.samplers import WAIT, WAITS_CAVEAT
from xprobe.analysis.profiles.stacks import Function, Stacks, WeighedStack, function_of
from xprobe.analysis.profiles.wait_places import wait_places
from xprobe.events import Frame, Notice
from xprobe.notices import NoticeCode

# The keys of `--by` that a sample has.
_KEYS = ("pid", "tid", "rank")
# Flawed stacks are worth a warning once they are this much of a sampler's.
_NOTABLE_SHARE = 0.1


def sample_selector(sampler: str) -> str | None:
    return f"{sampler}:sample" if sampler in ("cpu", "python", WAIT) else None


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
        f"SELECT {columns}, source, stack, count(*), sum(weight_ns), max(ts_error_ns) "
        f"FROM {stacks.samples} AS samples "
        f"SEMI JOIN (FROM {groups.table} WHERE group_id IN ({id_list(chosen)})) AS chosen "
        "ON chosen.source = samples.source AND chosen.name = samples.name "
        "AND chosen.facet IS NOT DISTINCT FROM samples.facet GROUP BY ALL ORDER BY ALL"
    ).fetchall()
    found = []
    # The last five columns describe a stack, and those before them its profile.
    for (sampler, *values), same in groupby(rows, key=lambda row: row[:-5]):
        sources, ids, counts, times, errors = zip(*(row[-5:] for row in same), strict=True)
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
        weights = times if sampler == WAIT else counts
        weighed = list(map(WeighedStack, map(stacks.get, sources, ids), counts, weights))
        found.append(profile_of(sampler, weighed, fields))
    warnings += _caveats(found)
    return sorted(found, key=lambda profile: (profile.sampler, -_weight(profile)))


def _weight(profile: Profile) -> int:
    return profile.total_ns or profile.samples


def profile_of(sampler: str, weighed: list[WeighedStack], fields: dict[str, Any]) -> Profile:
    """Returns the profile of some stacks. `fields` has its keys and its frequency."""
    weight = sum(one.weight for one in weighed)
    unknown = sum(one.weight for one in weighed if one.stack.is_unknown)
    cut_off = sum(one.weight for one in weighed if one.stack.cut_off)
    with_gaps = sum(one.weight for one in weighed if one.stack.has_gaps)
    is_timed, whole = sampler == WAIT, weight or 1
    return Profile(
        sampler=sampler,
        selector=sample_selector(sampler),
        samples=sum(one.samples for one in weighed),
        unknown_share=unknown / whole,
        cut_off_share=cut_off / whole,
        gaps_share=with_gaps / whole,
        hot_spots=_hot_spots(weighed, whole, is_timed),
        total_ns=weight if is_timed else None,
        places=wait_places(weighed) if is_timed else None,
        **fields,
    )


def _hot_spots(weighed: list[WeighedStack], whole: int, is_timed: bool) -> list[HotSpot]:
    """Returns each function's part of the weight `whole`. With `is_timed`, weights are times."""
    own_samples: Counter[Function] = Counter()
    total_samples: Counter[Function] = Counter()
    own: Counter[Function] = Counter()
    total: Counter[Function] = Counter()
    selectors: dict[Function, set[str | None]] = {}
    for stack, count, weight in weighed:
        frames = stack.frames or [Frame()]
        functions = list(map(function_of, frames))
        own_samples[functions[0]] += count
        own[functions[0]] += weight
        # A recursive function counts once for each sample.
        total_samples.update(dict.fromkeys(functions, count))
        total.update(dict.fromkeys(functions, weight))
        for function, selector in zip(reversed(functions), _selectors(frames), strict=True):
            selectors.setdefault(function, set()).add(selector)
    spots = [
        HotSpot(
            name=function[0],
            kind=function[1],
            file=function[2],
            selector=_agreed(selectors[function], is_kernel=function[1] == "kernel"),
            self_samples=own_samples[function],
            total_samples=total_samples[function],
            self_share=own[function] / whole,
            total_share=weight / whole,
            self_ns=own[function] if is_timed else None,
            total_ns=weight if is_timed else None,
        )
        for function, weight in total.items()
    ]
    return sorted(spots, key=lambda spot: (-spot.self_share, -spot.total_share, spot.name))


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
    """Says what the waits lack, and warns of many unnamed or incomplete stacks."""
    for sampler, same in groupby(found, key=lambda profile: profile.sampler):
        own, selector = list(same), sample_selector(sampler)
        if sampler == WAIT:
            yield Notice(code=NoticeCode.WAITS_SAMPLED, message=WAITS_CAVEAT, selector=selector)
        whole = sum(map(_weight, own))
        unknown = sum(profile.unknown_share * _weight(profile) for profile in own) / whole
        cut_off = sum(profile.cut_off_share * _weight(profile) for profile in own) / whole
        gaps = sum(profile.gaps_share * _weight(profile) for profile in own) / whole
        if unknown >= _NOTABLE_SHARE:
            message = (
                f"{unknown:.0%} of the {sampler} samples are in code with no name. Install its "
                "debug symbols, or have its JIT write /tmp/perf-PID.map."
            )
            yield Notice(code=NoticeCode.UNKNOWN_FRAMES, message=message, selector=selector)
        if max(cut_off, gaps) >= _NOTABLE_SHARE:
            message = (
                f"Of the {sampler} stacks, {cut_off:.0%} are cut off and {gaps:.0%} skip a caller, "
                "so totals are too low; self figures are right. Those stacks are deeper than the "
                "part that is copied, switch to another stack, or pass through code with no unwind "
                "tables, such as assembly or a JIT's."
            )
            yield Notice(code=NoticeCode.STACKS_INCOMPLETE, message=message, selector=selector)
