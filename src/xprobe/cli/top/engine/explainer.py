"""Runs `explain` on the captures around slow instances, for the view."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing.connection import Connection

import zstandard

from xprobe import quick_exit
from xprobe.analysis.explain.explain import explain
from xprobe.analysis.explain.results import Link
from xprobe.analysis.measure.results import Instance, Measurement, MeasureResult
from xprobe.capture.reading.reader import read_captures
from xprobe.capture.writing.outputs import SCRATCH_LABEL, scratch_file, write_all
from xprobe.cli.top.engine.outbox import leave_terminal
from xprobe.cli.top.job import Job
from xprobe.cli.top.messages import Cause, Explain, Explained, Failure, Slow
from xprobe.notices import NoticeCode
from xprobe.target.linux import trim_heap

# An instance is looked for among so many of the slowest in its row, for each that is asked about.
_LISTED_FOR_EACH = 4
_FEWEST_LISTED = 10
# These warnings say how to read a cause.
_CAVEATS = (NoticeCode.SHARED_THREAD, NoticeCode.CROSSES_THREADS)


def serve_explanations(view: Connection, job: Job) -> None:
    leave_terminal()
    # The target and the recorder come first.
    os.nice(5)
    # A signal then removes the temporary files, in the middle of any query.
    quick_exit.set_report("interrupted", "", "")
    quick_exit.enable()
    with suppress(EOFError, OSError):
        while True:
            request = view.recv()
            began_s = time.process_time()
            causes = _causes_of(request, job)
            del request
            trim_heap()
            view.send(Explained(causes, time.process_time() - began_s))


def _causes_of(request: Explain, job: Job) -> list[Cause]:
    listed = max(_LISTED_FOR_EACH * len(request.instances), _FEWEST_LISTED)
    # This only spares `explain` the chains of faster instances.
    least_ns = min(slow.latency_ns for slow in request.instances)
    question = replace(job.question_with(request.timed), slowest=listed, min_duration_ns=least_ns)
    try:
        with ExitStack() as stack:
            paths = []
            for packed in request.captures:
                scratch = stack.enter_context(scratch_file())
                write_all(scratch, zstandard.decompress(packed.data), SCRATCH_LABEL)
                paths.append(f"/proc/self/fd/{scratch}")
            result = explain(stack.enter_context(read_captures(paths)), question)
    except Exception as error:
        return [Cause(f"explain failed: {Failure.of(error).message}")] * len(request.instances)
    return [_cause_of(slow, result) for slow in request.instances]


def _cause_of(slow: Slow, result: MeasureResult) -> Cause:
    for row in result.measurements:
        for instance in row.slowest:
            is_same = (instance.pid, instance.start_ns, instance.latency_ns) == slow.identity
            if is_same and instance.chain:
                has_unknown = (instance.breakdown_ns or {}).get("unknown")
                codes = (*_CAVEATS, NoticeCode.CONTEXT_MISSING) if has_unknown else _CAVEATS
                caveats = [notice.message for notice in result.warnings if notice.code in codes]
                return Cause(_words_for(instance, row), instance, row.typical_ns, tuple(caveats))
    return Cause("explain passed it over, for others that were slower")


def _words_for(instance: Instance, row: Measurement) -> str:
    """Returns the verdict's words for an instance's group, or else its cause and largest detail."""
    assert row.verdict
    assert instance.chain
    groups, own = row.verdict.groups, (instance.pid, instance.start_ns)
    for group in groups:
        if own in ((example.pid, example.start_ns) for example in group.slowest):
            return group.text
    if not instance.stalled:
        return f"no stall: as usual, mostly {instance.cause}"
    # A group names only its slowest few.
    for group in groups:
        if _essence(group.chain) == _essence(instance.chain):
            return group.text
    details = [detail.what for detail in instance.details or () if detail.part == instance.cause]
    return ": ".join([instance.cause or "unknown", *details[:1]])


def _essence(chain: Sequence[Link]) -> list[tuple[object, ...]]:
    """Returns all that the words for a chain depend on. They never name its first thread."""
    places = [(link.part, link.what, link.stack, link.waker_pid) for link in chain]
    return [*places, *((link.pid, link.tid, link.task) for link in chain[1:])]
