"""Prints the hot spots of sampled stacks."""

import os
import shlex
from collections.abc import Sequence

from rich.console import Console

from xprobe.analysis.profiles.results import HotSpot, Profile, WaitPlace
from xprobe.analysis.short_names import abbreviate
from xprobe.render.keys import key_columns
from xprobe.render.terminal import plain, print_heading, print_line, print_rest, unbroken
from xprobe.text import counted, printable
from xprobe.units import format_duration

_MOST_PROFILES = 8
_LEAST_NAME_WIDTH, _NAME_WIDTH, _LONGEST_NAME = 22, 40, 100
# The figures before a name take this much room.
_FIGURES_WIDTH = 16


def print_profiles(console: Console, profiles: Sequence[Profile], is_brief: bool) -> None:
    """Prints each profile's functions by self and by total time, fewer of them if `is_brief`."""
    most = 6 if is_brief or len(profiles) > 2 else 15
    for profile in profiles[:_MOST_PROFILES]:
        print_heading(console, _heading(profile))
        print_line(console, plain(_quality(profile), "dim"))
        if profile.places:
            # Every wait ends in the C library, so the innermost function alone says little.
            _print_places(console, profile.places, most)
        else:
            by_self = [spot for spot in profile.hot_spots if spot.self_samples]
            _print_spots(console, "by self", by_self, most)
        by_total = sorted(profile.hot_spots, key=lambda spot: -spot.total_share)
        # Among the interpreter's own frames, those of the program would be lost.
        python = [spot for spot in by_total if spot.kind == "python"]
        order = "by total, of Python" if 0 < len(python) < len(by_total) else "by total"
        console.print()
        _print_spots(console, order, python or by_total, most)
    print_rest(console, len(profiles) - _MOST_PROFILES)


def _heading(profile: Profile) -> str:
    keys = "".join(f", {key} {cells[0]}" for key, cells in key_columns([profile]).items())
    rate = f" at {profile.frequency_hz:,} Hz" if profile.frequency_hz else ""
    samples = counted(profile.samples, "sample")
    if profile.total_ns is not None:
        return f"Where threads slept{keys}: {format_duration(profile.total_ns)} in {samples}"
    return f"Hot spots of {profile.selector or profile.sampler}{keys}: {samples}{rate}"


def _quality(profile: Profile) -> str:
    text = f"{profile.unknown_share:.1%} in unknown code, {profile.cut_off_share:.1%} cut off"
    if profile.gaps_share:
        text += f", {profile.gaps_share:.1%} skip a caller"
    if profile.ts_error_ns:
        text += f"; times at most {format_duration(profile.ts_error_ns)} off"
    return text


def _print_places(console: Console, places: Sequence[WaitPlace], most: int) -> None:
    print_line(console, plain(" share    asleep  in, and called from", "bold"))
    short = abbreviate(
        (printable(name) for one in places[:most] for name in one.stack), _NAME_WIDTH
    )
    for place in places[:most]:
        figures = unbroken(f"{place.share:>6.1%}  {format_duration(place.total_ns):>8} ")
        names = (
            part
            for index, name in enumerate(place.stack)
            for part in (" ", unbroken(("← " if index else "") + short[printable(name)]))
        )
        print_line(console, figures, *names, hanging=len(figures) + 1)
    print_rest(console, len(places) - most)


def _print_spots(console: Console, order: str, spots: Sequence[HotSpot], most: int) -> None:
    """Prints hot spots as plain lines. A selector goes below its name if there is no room."""
    labels = [printable(_label(spot)) for spot in spots[:most]]
    short = abbreviate(labels, min(console.width - _FIGURES_WIDTH, _LONGEST_NAME))
    names, title = [short[label] for label in labels], f"function, {order}"
    longest = max((len(shlex.quote(spot.selector or "")) for spot in spots[:most]), default=0)
    room = max(console.width - _FIGURES_WIDTH - longest - 2, _LEAST_NAME_WIDTH)
    width = min(max(map(len, [title, *names])), _NAME_WIDTH, room)
    print_line(console, plain(f"  self   total  {title:<{width}}  time it with -e", "bold"))
    for name, spot in zip(names, spots, strict=False):
        start = unbroken(f"{spot.self_share:>6.1%}  {spot.total_share:>6.1%}  {name}")
        gap = " " * (max(width - len(name), 0) + 2)
        if spot.selector:
            selector = unbroken(shlex.quote(spot.selector), "cyan")
            print_line(console, start, gap, selector, hanging=_FIGURES_WIDTH + 2)
        elif len(start) + len(gap) < console.width:
            print_line(console, start, gap, plain("-", "cyan"))
        else:
            print_line(console, start)
    print_rest(console, len(spots) - most)


def _label(spot: HotSpot) -> str:
    """Names a function, with its file where the name and the selector do not identify it."""
    if spot.kind == "kernel":
        return f"{spot.name} [kernel]"
    needs_file = spot.file and (not spot.selector or spot.name.startswith("<"))
    return f"{spot.name} ({os.path.basename(spot.file or '')})" if needs_file else spot.name
