"""Works out which kinds of context a capture holds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from xprobe.analysis.groups import EventGroup
from xprobe.capture.source import Source
from xprobe.events import Header
from xprobe.kinds import GPU_WORK_KINDS
from xprobe.notices import NoticeCode


@dataclass(frozen=True)
class Recorded:
    """Says what one source recorded with no filter on duration. `ContextGaps` says when."""

    scheduling: bool
    syscalls: bool
    gil: bool
    gc: bool
    gpu: bool
    is_python: bool
    # A probe is in Go code, and no record says which process runs that.
    is_go: bool
    tasks: bool
    wait_stacks: bool

    @classmethod
    def of(cls, source: Source, groups: Sequence[EventGroup]) -> "Recorded":
        header = source.header or Header()
        texts, labels = {*(header.context or ())}, set()
        if source.is_filtered_by_value or (header.min_duration_ns and not header.pair):
            # If the user selected these too, some of their spans are filtered out like any other's.
            texts -= {"sched:off_cpu", "python:gil"}.intersection(header.selectors)
        else:
            texts |= {*header.selectors}
            spans = [group for group in groups if group.begins and group.ends]
            labels = {group.kind for group in spans} | {(group.kind, group.name) for group in spans}
        # The header lists what was asked of an overview, and context that failed only later.
        texts -= {
            notice.selector for notice in source.warnings if notice.code == NoticeCode.LEFT_OUT
        }
        # What tasks read is recorded even where their runs could not be.
        kinds = {group.kind for group in groups if not group.is_input}
        return cls(
            scheduling="sched:off_cpu" in texts or ("sched", "off_cpu") in labels,
            syscalls="syscall:*" in texts or ("syscall" in labels and not texts),
            gil="python:gil" in texts or "gil" in labels,
            gc="python:gc" in texts or "gc" in labels,
            gpu=bool(kinds.intersection(GPU_WORK_KINDS)),
            is_python=bool(kinds & {"python", "http", "gc", "gil"}),
            is_go=any("a Go program" in (probe.reason or "") for probe in source.probes)
            and not any(process.runtime == "go" for process in source.processes.values()),
            tasks="task" in kinds or any(probe.kind == "task" for probe in source.probes),
            wait_stacks="wait:sample" in texts,
        )


def left_out_of(source: Source, pid: int) -> list[str]:
    """Lists the selectors that a source's notices say were not recorded in a process.

    The notices have no field for the pid, so their text is searched.
    """
    messages = (
        notice.message for notice in source.warnings if notice.code == NoticeCode.PROCESS_LEFT_OUT
    )
    found = (
        re.match(rf"(.*?) is not recorded in process {pid}\.", message) for message in messages
    )
    return [match[1] for match in found if match]
