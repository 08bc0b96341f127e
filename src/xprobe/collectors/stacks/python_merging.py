"""Merges a thread's Python calls with its native frames."""

import bisect
import os
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from xprobe.collectors.sampling.samples import Stack
from xprobe.collectors.stacks.copies import Unwound
from xprobe.events import Frame

# This stands for a call whose code could not be read.
UNKNOWN_CALL = Frame(kind="python")

_LOOP = "_PyEval_EvalFrameDefault"
# From 3.12 on, a libpython calls this function of the loader for almost everything that it does.
_THREAD_LOCAL_LOOKUP = "__tls_get_addr"
# The agent's functions with this prefix only pass a call on.
_RELAY = "xp_relay_"
# These functions of the interpreter tell what the Python frames do not: a garbage collection, a
# sleep, or a wait for the GIL or a lock.
_TELLING = re.compile(
    r"(collect|gc_collect_main|_PyGC_Collect|time_sleep|take_gil|PyEval_RestoreThread"
    r"|lock_PyThread_acquire_lock|rlock_acquire)(\.|$)"
)
# In a program that has CPython linked into it, only the name tells CPython's frames from its own.
_CPYTHONS_NAME = re.compile(r"_?Py|py(main|run)_|run_(mod|eval)|slot_|.*vectorcall|cfunction_")


class PythonCalls(NamedTuple):
    """Holds a thread's Python calls, innermost first."""

    frames: Sequence[Frame]
    # For each frame, this is the `loop` of `struct xp_python_call` in native/bpf/python_frames.h.
    loops: Sequence[int]
    # The frames do not reach the thread's first call, or one of them is unknown.
    cut_off: bool
    # This is the `file` of the native frames that are the interpreter's own.
    interpreter: str


def merge(native: Unwound, calls: PythonCalls | None) -> Stack:
    """Puts Python frames in the place of the interpreter's own, among the other native frames.

    `calls` is None for a process whose Python calls cannot be read, or that runs no Python.
    """
    if calls and not calls.frames and lacks_python_frames(native):
        calls = calls._replace(frames=(UNKNOWN_CALL,), loops=(0,), cut_off=True)
    if calls is None or not calls.frames:
        return Stack(native.frames, native.cut_off, native.has_gaps)
    frames: list[Frame] = []
    taken = 0
    places = (
        _places_by_address(native, calls) if any(calls.loops) else _places_by_name(native, calls)
    )
    for call, place in zip(calls.frames, places, strict=True):
        if place > taken:
            frames += _foreign(native.frames[taken:place], calls.interpreter)
            taken = place
        frames.append(call)
    # Outer native frames would seem to have called the last Python frame that is known.
    if not calls.cut_off:
        frames += _foreign(native.frames[taken:], calls.interpreter)
    # A native stack that ends before the interpreter lacks the callers of its last frame.
    ends_early = native.cut_off and all(one.file != calls.interpreter for one in native.frames)
    has_gaps = native.has_gaps or (ends_early and bool(native.frames))
    return Stack(tuple(frames), calls.cut_off, has_gaps)


def lacks_python_frames(native: Unwound) -> bool:
    """Says whether a native stack runs Python code, which no frame of `-X perf` names."""
    runs_python = any(frame.name == _LOOP for frame in native.frames)
    return runs_python and not any(frame.kind == "python" for frame in native.frames)


def _places_by_address(native: Unwound, calls: PythonCalls) -> list[int]:
    """Returns, for each call, how many native frames lie inside it or are its loop's own."""
    places: list[int] = []
    place = 0
    for index, loop in enumerate(calls.loops):
        if loop:
            place = bisect.bisect_right(native.stack_pointers, loop, place)
            places += [place] * (index + 1 - len(places))
    # The calls were cut before their loop's first. They belong to the next loop.
    if missing := len(calls.frames) - len(places):
        loops = _loop_places(native)
        places += [next((at for at in loops if at > place), len(native.frames))] * missing
    return places


def _places_by_name(native: Unwound, calls: PythonCalls) -> list[int]:
    """Does the same where no address is known. In Python 3.9, each call has a loop of its own."""
    places = _loop_places(native)
    # The innermost loop may be about to begin its call, or have ended it.
    if len(places) == len(calls.frames) + 1 and not calls.cut_off:
        del places[0]
    return (places + [len(native.frames)] * len(calls.frames))[: len(calls.frames)]


def _loop_places(native: Unwound) -> list[int]:
    return [index + 1 for index, frame in enumerate(native.frames) if frame.name == _LOOP]


def _foreign(frames: Sequence[Frame], interpreter: str) -> list[Frame]:
    """Leaves out the interpreter's frames, and those that `-X perf` adds for Python functions."""
    kept = []
    for frame in frames:
        if frame.file == interpreter:
            if _is_kept(frame.name, interpreter):
                kept.append(frame)
        elif frame.kind != "python" and not _is_plumbing(frame.name or ""):
            kept.append(frame)
    return kept


def _is_plumbing(name: str) -> bool:
    return name == _THREAD_LOCAL_LOOKUP or name.startswith(_RELAY)


@lru_cache(4096)
def _is_kept(name: str | None, interpreter: str) -> bool:
    """Says whether a function in the interpreter's binary stays in a merged stack."""
    if name and _TELLING.match(name):
        return True
    is_embedded = not os.path.basename(interpreter).startswith(("python", "libpython"))
    return is_embedded and not _CPYTHONS_NAME.match(name or "")
