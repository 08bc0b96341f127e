"""Prints a dump: its deadlocks first, and then its threads, with those that are alike together."""

import os
from collections.abc import Sequence
from itertools import groupby

from rich.console import Console

from xprobe.analysis.short_names import abbreviate
from xprobe.dump.results import Dump, DumpedThread
from xprobe.events import Frame
from xprobe.render.terminal import plain, print_line, print_rest, unbroken
from xprobe.text import counted, printable, shorten

_MOST_FRAMES, _MOST_NAMED, _MOST_SLEEPERS = 40, 4, 8
_STATES = {
    "running": "running",
    "stopped": "stopped by a signal",
    "traced": "stopped by a debugger",
    "zombie": "dead",
}


def print_dump(console: Console, dump: Dump) -> None:
    threads = {thread.tid: thread for thread in dump.threads}
    _print_deadlocks(console, dump, threads)
    deadlocked = {tid for deadlock in dump.deadlocks for tid in deadlock.tids}
    awaited = {thread.waits_for for thread in dump.threads}

    def rank(group: Sequence[DumpedThread]) -> tuple[bool, bool, bool]:
        first = group[0]
        is_in_chain = first.tid in awaited or first.waits_for_pid is not None
        return first.tid not in deadlocked, not is_in_chain, first.state != "running"

    for index, process in enumerate(dump.processes):
        if index:
            console.print()
        own = [thread for thread in dump.threads if thread.pid == process.pid]
        heading = f"Process {process.pid}, {counted(len(own), 'thread')}: "
        _print_cut(console, heading + " ".join(process.command), "bold")
        if process.runtime == "go":
            note = "These are Go's threads, not its goroutines. A goroutine that waits is on none."
            _print_wrapped(console, note, "yellow")
        for group in sorted(_alike(own, awaited), key=rank):
            console.print()
            _print_wrapped(console, f"{_group_label(group)}: {activity(group[0], threads)}", "cyan")
            _print_stack(console, group[0])


def print_sleepers(console: Console, dump: Dump) -> None:
    """Prints a line for each group of threads that wait alike, and any deadlock."""
    threads = {thread.tid: thread for thread in dump.threads}
    console.print()
    _print_deadlocks(console, dump, threads)
    print_line(
        console, plain("Still waiting at the end (`xprobe dump` shows their stacks):", "bold")
    )
    groups = _alike(dump.threads, set())
    for group in groups[:_MOST_SLEEPERS]:
        place = f", in {own_function(group[0])}" if group[0].stack else ""
        text = f"{_group_label(group)}{place}: {activity(group[0], threads)}"
        _print_wrapped(console, text, indent=2)
    print_rest(console, len(groups) - _MOST_SLEEPERS)


def _print_deadlocks(console: Console, dump: Dump, threads: dict[int, DumpedThread]) -> None:
    for deadlock in dump.deadlocks:
        _print_wrapped(console, f"Deadlock of {counted(len(deadlock.tids), 'thread')}", "bold red")
        for thread in map(threads.__getitem__, deadlock.tids):
            _print_wrapped(console, _sentence(thread, threads), indent=2)
        console.print()


def summary(dump: Dump, first: DumpedThread) -> str:
    """Says in a sentence what holds a process up, from one thread to those that it waits for."""
    threads = {thread.tid: thread for thread in dump.threads}
    chain = [first]
    while (holder := threads.get(chain[-1].waits_for or 0)) and holder not in chain:
        chain.append(holder)
    steps = "; ".join(_sentence(thread, threads) for thread in chain[:_MOST_NAMED])
    is_locked_out = first.wait and first.wait.kind == "lock"
    state = "deadlocked" if dump.deadlocks else "stuck" if is_locked_out else "idle or stuck"
    return f"The target is {state}: {steps}."


def _sentence(thread: DumpedThread, threads: dict[int, DumpedThread]) -> str:
    place = f", in {own_function(thread)}," if thread.stack else ""
    return f"{thread_label(thread)}{place} is {activity(thread, threads)}"


def activity(thread: DumpedThread, threads: dict[int, DumpedThread]) -> str:
    """Says what a thread is doing, and for whom it waits."""
    if not thread.wait:
        return _STATES.get(thread.state, thread.state)
    text = f"waiting for {thread.wait.text}"
    if thread.state == "uninterruptible":
        text += " (uninterruptible)"
    if thread.waits_for == thread.tid:
        holder = "itself"
    elif other := threads.get(thread.waits_for or 0):
        holder = thread_label(other) + (f" of process {other.pid}" * (other.pid != thread.pid))
    elif thread.waits_for_pid:
        holder = f"process {thread.waits_for_pid}"
    else:
        return text
    return (
        f"{text}, held by {holder}" if thread.wait.kind in ("lock", "gil") else f"{text}: {holder}"
    )


def thread_label(thread: DumpedThread) -> str:
    return f"thread {thread.tid}" + (f' "{shorten(thread.name, 40)}"' if thread.name else "")


def own_function(thread: DumpedThread) -> str:
    """Returns the innermost function that is not the C library's, the interpreter's or a lock's."""
    for name, frame in zip(thread.stack, thread.frames, strict=True):
        file = os.path.basename(frame.file or "")
        is_runtime = frame.kind == "native" and file.startswith(
            ("libc.", "libc-", "libpthread", "ld-", "libstdc++", "libpython", "python")
        )
        is_wrapper = file == "threading.py" or name.startswith(("std::", "__gthread"))
        if frame.name and not (is_runtime or is_wrapper):
            return shorten(name, 60)
    return shorten(thread.stack[0], 60)


def _alike(threads: Sequence[DumpedThread], awaited: set[int | None]) -> list[list[DumpedThread]]:
    """Groups threads with the same stack and wait. One that another waits for stands alone."""
    groups: dict[object, list[DumpedThread]] = {}
    for thread in threads:
        frames = tuple((frame.name, frame.file, frame.lineno) for frame in thread.frames)
        wait = thread.wait.text if thread.wait else None, thread.waits_for, thread.waits_for_pid
        key = thread.tid if thread.tid in awaited else (thread.state, wait, frames, thread.cut_off)
        groups.setdefault(key, []).append(thread)
    return list(groups.values())


def _group_label(group: Sequence[DumpedThread]) -> str:
    if len(group) == 1:
        return "T" + thread_label(group[0])[1:]
    named = ", ".join(
        thread_label(thread).removeprefix("thread ") for thread in group[:_MOST_NAMED]
    )
    return f"{len(group):,} threads ({named}{', …' if len(group) > _MOST_NAMED else ''})"


def _print_stack(console: Console, thread: DumpedThread) -> None:
    if thread.state == "zombie":
        return
    runs = [(key, len(list(run))) for key, run in groupby(map(_frame_parts, thread.frames))]
    lines = [(name, place + f"  ×{count:,}" * (count > 1)) for (name, place), count in runs]
    if len(lines) > _MOST_FRAMES:
        hidden = f"… {counted(len(lines) - _MOST_FRAMES + 1, 'more frame')}; --json prints them all"
        lines[_MOST_FRAMES - 11 : -10] = [("", hidden)]
    # The end of a place has its line number, and that of a name is what tells it from the others.
    places = abbreviate((printable(place) for name, place in lines if name), console.width // 2)
    for name, place in lines:
        if not name:
            print_line(console, plain(f"    {place}", "dim"))
            continue
        name, place = printable(name), places[printable(place)]
        name = abbreviate([name], min(console.width, 160) - len(place) - 6)[name]
        print_line(console, unbroken(f"    {name}"), "  " * bool(place), unbroken(place, "dim"))
    if not thread.frames:
        _print_wrapped(console, "[no stack could be taken]", "yellow", indent=4)
    elif thread.cut_off:
        _print_wrapped(console, "[cut off: its callers are not known]", "yellow", indent=4)
    if thread.has_gaps:
        _print_wrapped(console, "[some native frames are missing]", "yellow", indent=4)


def _frame_parts(frame: Frame) -> tuple[str, str]:
    file = "" if frame.unnamed else os.path.basename(frame.file or "")
    return frame.name or "[unknown]", file + (f":{frame.lineno}" if frame.lineno else "")


def _print_wrapped(console: Console, text: str, style: str = "", indent: int = 0) -> None:
    print_line(console, plain(" " * indent + text, style))


def _print_cut(console: Console, text: str, style: str) -> None:
    print_line(console, plain(shorten(printable(text), min(console.width, 160)), style))
