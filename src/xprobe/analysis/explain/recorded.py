"""Which kinds of context a capture holds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from xprobe.analysis.shapes import Shape
from xprobe.capture.source import Source
from xprobe.events import Header
from xprobe.kinds import GPU_WORK_KINDS
from xprobe.notices import NoticeCode


@dataclass(frozen=True)
class Recorded:
    """What was recorded of one source with no filter on duration. `ContextGaps` says when."""

    scheduling: bool
    syscalls: bool
    gil: bool
    gc: bool
    gpu: bool
    is_python: bool

    @classmethod
    def of(cls, source: Source, shapes: Sequence[Shape]) -> "Recorded":
        header = source.header or Header()
        texts, labels = {*(header.context or ())}, set()
        if header.min_duration_ns and not header.pair:
            # If they are named too, their short spans are filtered out like any other's.
            texts -= {"sched:off_cpu", "python:gil"}.intersection(header.selectors)
        else:
            texts |= {*header.selectors}
            spans = [each for each in shapes if each.begins and each.ends]
            labels = {each.kind for each in spans} | {(each.kind, each.name) for each in spans}
        # The header lists what was asked of an overview, and context that failed only later.
        texts -= {each.selector for each in source.warnings if each.code == NoticeCode.LEFT_OUT}
        kinds = {each.kind for each in shapes}
        return cls(
            scheduling="sched:off_cpu" in texts or ("sched", "off_cpu") in labels,
            syscalls="syscall:*" in texts or ("syscall" in labels and not texts),
            gil="python:gil" in texts or "gil" in labels,
            gc="python:gc" in texts or "gc" in labels,
            gpu=bool(kinds.intersection(GPU_WORK_KINDS)),
            is_python=bool(kinds & {"python", "gc", "gil"}),
        )


def left_out_of(source: Source, pid: int) -> list[str]:
    """Lists what its warnings say was not recorded in a process. Only their text tells."""
    messages = (
        each.message for each in source.warnings if each.code == NoticeCode.PROCESS_LEFT_OUT
    )
    found = (re.match(rf"(.*?) is not recorded in process {pid}\.", each) for each in messages)
    return [each[1] for each in found if each]
