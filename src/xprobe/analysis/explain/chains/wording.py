"""Puts a chain into words, as in: waiting in get for thread "flusher", asleep in flush ← main."""

import re
from collections.abc import Sequence

from xprobe.analysis.explain.causes import Cause
from xprobe.analysis.explain.chains.trails import Step
from xprobe.analysis.explain.frames import (
    MOST_NAMES,
    has_own_code,
    program_frames,
    stack_names,
    telling_frames,
    telling_names,
)
from xprobe.analysis.explain.lookups import Lookups
from xprobe.analysis.profiles.stacks import Stack
from xprobe.capture.source import Source
from xprobe.text import shorten
from xprobe.units import format_duration

# Work beneath these Python files has a better name than that of any one function.
_KNOWN_WORK = {
    re.compile(r"/torch/_dynamo/convert_frame\.py$"): "compiling in torch._dynamo",
    re.compile(r"^<frozen importlib\._bootstrap>$"): "importing a module",
}
_AGENT = re.compile(r"xprobe[_-]agent[^/]*$")
# This says what a wait was for, by what ended it.
_AWAITED = {
    "timer": "a timer",
    "device": "a device",
    "network": "the network",
    "kernel": "the kernel",
    "interrupt": "an interrupt",
}


def known_work(stack: Stack | None) -> str | None:
    """Names the work that a library does beneath the program's own code, if it is well known."""
    files = _files_inside(stack)
    found = (words for pattern, words in _KNOWN_WORK.items() if any(map(pattern.search, files)))
    return next(found, None)


def _files_inside(stack: Stack | None) -> list[str]:
    """Lists the files of the frames from the innermost up to the first of the program's own."""
    if not stack or not (telling := telling_frames(stack)):
        return []
    frames = program_frames(stack)
    depth = next(at for at, frame in enumerate(frames) if frame is telling[0])
    return [frame.file or "" for frame in frames[: depth + 1]]


def including_flags(step: Step, lookups: Lookups) -> list[str] | None:
    """Returns the flags that would record the process that ended a wait, if any would."""
    wakeup = step.wakeup
    if wakeup.by != "thread" or wakeup.tid or _other_capture(step, lookups):
        return None
    if wakeup.is_descendant:
        return ["--children"]
    # A process that ends only one wait may well be gone by the next recording.
    return ["--pid", str(wakeup.pid)] if wakeup.pid and not wakeup.is_one_of_many else None


def _other_capture(step: Step, lookups: Lookups) -> Source | None:
    """Returns the other capture of the same host that has the process which ended a wait."""
    sources, hosts, own = lookups.capture.sources, lookups.capture.hosts, step.lane.source
    beside = (source for at, source in enumerate(sources) if at != own and hosts[at] == hosts[own])
    return next((source for source in beside if step.wakeup.pid in source.processes), None)


def describe(steps: Sequence[Step], lookups: Lookups) -> str:
    """Returns a clause that leads from an instance's own wait to the root cause."""
    steps = [step for at, step in enumerate(steps) if not _only_relays(steps, at)]
    clauses = []
    is_placed = False
    for index, step in enumerate(steps):
        place = "" if is_placed else _place(step)
        following = steps[index + 1] if index + 1 < len(steps) else None
        is_placed = False
        if step.awaited:
            clauses.append(
                f"waiting{place or f' in {step.cause.what}'} for rank {step.awaited.late}"
            )
        elif not following:
            clauses.append(_root(step, place, lookups))
        elif step.cause.part == "loop_blocked":
            by = " → ".join(reversed(_names(following))) or following.task or "other work"
            clauses.append(f"event loop blocked by {shorten(by, 200)}")
            is_placed = True
        elif step.cause.part == "queued":
            clauses.append(step.cause.what)
        elif step.cause.part == "gil":
            clauses.append(f"waiting for the GIL, held by {_who(following, step, lookups)}")
        else:
            clauses.append(f"waiting{place} for {_who(following, step, lookups)}")
    return ", ".join(clauses)


def describe_late_rank(steps: Sequence[Step], lookups: Lookups) -> str:
    """Returns what follows a late rank as the subject of a sentence, given the chain from it."""
    if where := steps[0].lost:
        return f"loses the time {where}"
    return f"loses the time {describe(steps, lookups)}"


def _only_relays(steps: Sequence[Step], index: int) -> bool:
    """Says whether a step in the middle is a library's, such as the thread that feeds a queue."""
    step = steps[index]
    if index in (0, len(steps) - 1) or "gil" in (step.cause.part, steps[index - 1].cause.part):
        return False
    if step.awaited or "loop_blocked" in (step.cause.part, steps[index - 1].cause.part):
        return False
    return not (step.stack and has_own_code(step.stack))


def _root(step: Step, place: str, lookups: Lookups) -> str:
    part, what = step.cause.part, _without_place(step.cause)
    if step.lost:
        return f"which lost the time {step.lost}"
    if any(map(_AGENT.search, _files_inside(step.stack))):
        return f"held up by xprobe's own agent{place}"
    if part == "unknown":
        return f"cause unknown{place} ({what})"
    if part == "sleep":
        return f"asleep{place}"
    if part == "on_cpu":
        return _working(step, place)
    if part == "throttled":
        return f"throttled by {_quota(step, lookups)}" + (place and f",{place}")
    if part == "run_queue":
        # A thread can lose its CPU anywhere, so a place in a library would only distract.
        place = place if step.stack and has_own_code(step.stack) else ""
        return " ".join(filter(None, (what, _rival(step, lookups)))) + (place and f",{place}")
    if part == "gpu_wait":
        return f"waiting{place} for the GPU ({what})"
    if part == "gc":
        return f"collecting garbage{place} ({what})"
    if part == "page_fault":
        return f"in {what}{place}"
    if part == "gil":
        return f"waiting for the GIL{place}"
    if part == "loop_blocked":
        return "event loop blocked"
    if part == "queued":
        return what
    return _waiting(step, place, lookups)


def _working(step: Step, place: str) -> str:
    if work := known_work(step.stack):
        return work + place.replace(" in ", ", called from ", 1)
    if not step.stack and not step.span:
        woke = telling_names(step.wake_stack) if step.wake_stack else ()
        before = f" before {' ← '.join(woke)}" if woke else ""
        return f"working on a CPU{before}, with no sample to show where"
    return f"working on a CPU{place}"


def _waiting(step: Step, place: str, lookups: Lookups) -> str:
    """Words a wait that no recorded thread or task ended."""
    wakeup, part, call = step.wakeup, step.cause.part, _without_place(step.cause)
    if wakeup.by == "thread":
        return f"waiting{place} for {_not_recorded(step, lookups)}"
    awaited = _AWAITED.get(wakeup.by or "")
    if part == "awaiting":
        return "awaiting" + place.removeprefix(" in") + (f" ({awaited})" if awaited else "")
    if wakeup.by == "timer":
        return f"waiting{place} until {step.cause.call or call} timed out"
    if wakeup.by == "network":
        return f"waiting{place} for a remote peer ({call})"
    if step.cause.is_of_task and part == "io":
        # Go parks a goroutine with this reason for any descriptor, wherever its peer is.
        is_output = any(name.endswith(".waitWrite") for name in stack_names(step.stack))
        return f"waiting{place} {'to write to' if is_output else 'for input on'} a socket or pipe"
    if part == "io":
        return f"in I/O{place} ({call})"
    return f"waiting{place}{f' for {awaited}' if awaited else ''} ({call})"


def _without_place(cause: Cause) -> str:
    """Returns what a cause says, except that the detail of a task would only repeat its stack."""
    return cause.call if cause.is_of_task else cause.what


def _not_recorded(step: Step, lookups: Lookups) -> str:
    """Names the process that ended a wait, and says what would record it."""
    wakeup = step.wakeup
    if wakeup.pid and (source := _other_capture(step, lookups)):
        rank = source.rank_of(wakeup.pid)
        process = f"process {wakeup.pid}" if rank is None else f"rank {rank}"
        return f"{process}, which is in another capture"
    process = f"process {wakeup.pid}" if wakeup.pid else "a process"
    process += f" ({wakeup.name})" if wakeup.name else ""
    remedy = f": add {' '.join(flags)}" if (flags := including_flags(step, lookups)) else ""
    if not wakeup.is_one_of_many:
        return f"{process}, which was not recorded{remedy}"
    remedy = remedy or ": add --children, and --pid with the pid of their parent"
    return f"another process each time, such as {process}, and none was recorded{remedy}"


def _names(step: Step) -> tuple[str, ...]:
    stack = step.stack or step.span
    return telling_names(stack) if stack else ()


def _place(step: Step) -> str:
    """Returns " in f ← g" for a step's stack, or nothing if it has none."""
    if not (names := _names(step)):
        return " in unknown code" if step.stack else ""
    # The callers that would tell more may be among those that are missing.
    is_cut = step.stack and step.stack.cut_off and len(names) < MOST_NAMES
    return f" in {' ← '.join(names)}" + (" ← unknown (the stack is cut)" if is_cut else "")


def _who(step: Step, waiter: Step, lookups: Lookups) -> str:
    """Names the thread or task of a step, as far as it differs from its waiter's."""
    lane, source = step.lane, lookups.capture.sources[step.lane.source]
    name = shorten(lookups.thread_name(lane) or "", 40)
    program = shorten(lookups.program_name(lane) or "", 40)
    if lane.pid != waiter.lane.pid:
        rank = source.rank_of(lane.pid)
        if rank is not None and rank != source.rank_of(waiter.lane.pid):
            return f"rank {rank}"
        process = f"process {lane.pid}" + (f" ({program})" if program else "")
        return f"{process} or another" if step.has_stand_ins else process
    if step.task and waiter.task:
        return shorten(step.task, 60)
    if lane.tid == lane.pid:
        return "the main thread"
    # A thread that was given no name has its program's, which the kernel cuts short.
    return f"thread {lane.tid}" if program.startswith(name) else f'thread "{name}"'


def _rival(step: Step, lookups: Lookups) -> str:
    """Names the task that had the CPU, and owns up if that was xprobe's sampler."""
    probes = lookups.capture.sources[step.lane.source].probes
    if (pid := step.cause.rival_pid) and any(probe.sampler_pid == pid for probe in probes):
        return f"behind xprobe's own {step.cause.rival}"
    return step.cause.who


def _quota(step: Step, lookups: Lookups) -> str:
    process = lookups.capture.sources[step.lane.source].processes.get(step.lane.pid)
    if not (process and (quota := process.cpu_quota)):
        return "a CPU quota"
    return (
        f"the CPU quota of {shorten(quota.cgroup, 80)} "
        f"({format_duration(quota.quota_ns)} in each {format_duration(quota.period_ns)})"
    )
