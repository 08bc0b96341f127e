"""Shows where a target's threads are, when a recording of it has found nothing to measure."""

import time
from collections.abc import Sequence
from contextlib import suppress

from xprobe.analysis.groups import EventGroups
from xprobe.analysis.measure.results import MeasureResult
from xprobe.analysis.quality import read_quality
from xprobe.capture.store import Capture
from xprobe.capture.writing.outputs import ReaderGone
from xprobe.cli.output import Output
from xprobe.dump.results import DumpedThread, DumpResult
from xprobe.dump.tasks import read_status, waits_for_mutex
from xprobe.errors import XprobeError
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.render.threads import print_dump, summary
from xprobe.target.process.process import Process

_MOST_PROCESSES, _MOST_IDLE_PROCESSES = 64, 4
# A thread that has not run for this long is taken to stand still.
_STILL_S = 0.3
_FIELDS = ("deadlocks", "processes", "threads")


def add_deadlocks(result: MeasureResult, processes: Sequence[Process]) -> None:
    """Adds a dump to an overview if some threads are deadlocked, while others work on."""
    suspects = [
        process
        for process in processes[:_MOST_PROCESSES]
        if any(waits_for_mutex(process.pid, tid) for tid in process.thread_ids())
    ]
    if (found := _dump(suspects)) and found.deadlocks:
        _add_dump(result, found)


def add_sleepers(result: MeasureResult, processes: Sequence[Process]) -> None:
    """Adds a dump of the threads that were mostly not seen, as a sleep is recorded at its end."""
    seen = {
        thread.tid
        for thread in result.thread_times or ()
        if 2 * thread.breakdown_ns["unknown"] < sum(thread.breakdown_ns.values())
    }
    unseen = [process for process in processes if set(process.thread_ids()) - seen]
    if found := _dump(unseen):
        found.threads = [
            thread
            for thread in found.threads
            if thread.tid not in seen and thread.state != "running"
        ]
        _add_dump(result, found)


def overview_of_stuck(
    capture: Capture, processes: Sequence[Process], error: XprobeError
) -> MeasureResult:
    """Returns a dump as the overview, in place of the error that nothing was measured.

    It raises that error if there is no dump to be had.
    """
    if not (found := _dump(processes)):
        raise error
    quality, _ = read_quality(capture, EventGroups(capture, ()).event_count, None)
    warnings = [
        Notice(**warning)
        for warning in error.details.get("warnings", ())
        if warning["code"] not in (NoticeCode.NO_EVENTS, NoticeCode.PROBE_NEVER_FIRED)
    ]
    message = "There was nothing to measure, so this shows where the threads are, as `dump` does."
    warnings.append(Notice(code=NoticeCode.NO_EVENTS, message=message))
    result = MeasureResult(measurements=[], instants=[], capture=quality, warnings=warnings)
    _add_dump(result, found)
    return result


def show_if_stuck(
    output: Output, processes: Sequence[Process], error: XprobeError, is_filtered: bool
) -> None:
    """Adds a dump to the error that nothing was measured, if the target is standing still.

    With a filter, spans may well have ended and been left out, so only a wait for a lock counts.
    """
    began = time.monotonic()
    before = {
        tid: read_status(process.pid, tid)
        for process in processes[:_MOST_PROCESSES]
        for tid in process.thread_ids()
    }
    if not (found := _dump(processes)):
        return
    time.sleep(max(began + _STILL_S - time.monotonic(), 0))
    still = [
        thread
        for thread in found.threads
        if thread.state not in ("running", "zombie")
        and read_status(thread.pid, thread.tid) == before.get(thread.tid)
    ]
    if first := _held_up(found, still, only_locks=is_filtered):
        # If the target may only be idle, the other hints are more likely to help.
        is_locked_out = found.deadlocks or (first.wait and first.wait.kind == "lock")
        error.hints.insert(0 if is_locked_out else len(error.hints), summary(found, first))
        error.details |= found.model_dump(mode="json", include={*_FIELDS}, exclude_unset=True)
        # An idle server's many processes would bury the error.
        is_worth_showing = len(found.processes) <= _MOST_IDLE_PROCESSES or first.waits_for_pid
        if is_worth_showing and not output.as_json:
            # The error must be reported even if nobody reads the dump.
            with suppress(ReaderGone):
                output.result(found, lambda console: print_dump(console, found), found.warnings)


def _held_up(
    found: DumpResult, still: Sequence[DumpedThread], only_locks: bool
) -> DumpedThread | None:
    """Returns the thread that shows best that a target is stuck, or None if it is at work."""
    deadlocked = {tid for deadlock in found.deadlocks for tid in deadlock.tids}
    candidates = [thread for thread in found.threads if thread.tid in deadlocked]
    candidates += [thread for thread in still if thread.wait and thread.wait.kind == "lock"]
    if not only_locks and all(thread.state != "running" for thread in found.threads):
        candidates += [thread for thread in still if thread.tid == found.processes[0].pid]
    return candidates[0] if candidates else None


def _dump(processes: Sequence[Process]) -> DumpResult | None:
    """Dumps those of the first processes that can still be read, if there are any."""
    living = [process.pid for process in processes if not process.has_exited()]
    if not living:
        return None
    from xprobe.dump.dump import dump_what_remains

    found = dump_what_remains(living[:_MOST_PROCESSES])
    if len(living) > _MOST_PROCESSES:
        message = (
            f"Only {_MOST_PROCESSES} of {len(living):,} processes are shown; `dump` shows all."
        )
        found.warnings.append(Notice(code=NoticeCode.PROCESS_LEFT_OUT, message=message))
    return found if found.threads else None


def _add_dump(result: MeasureResult, found: DumpResult) -> None:
    result.deadlocks, result.processes = found.deadlocks, found.processes
    result.threads = found.threads
    result.warnings += found.warnings
