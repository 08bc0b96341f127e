"""The records that say which process and threads a capture is of."""

import os
import re
from contextlib import suppress

from xprobe.errors import XprobeError
from xprobe.events import Model, ThreadRecord
from xprobe.target.identity import process_record, rank_of
from xprobe.target.process import Process


def output_path(template: str, process: Process) -> str:
    """Expands `%h`, `%p`, `%r` and `%%`. A process with no rank counts as rank 0."""
    values = {"%h": os.uname().nodename, "%p": process.pid, "%r": rank_of(process) or 0, "%%": "%"}
    return re.sub("%[hpr%]", lambda found: str(values[found[0]]), template)


class Census:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._command: list[str] = []
        self._names: dict[int, str | None] = {}
        # Threads for which a collector has given a better name than the kernel's.
        self.named_by_program: set[int | None] = set()

    def changes(self, rename: bool = False) -> list[Model]:
        """Records for a new command line and new threads; with `rename`, for new names too."""
        process = self._process
        records: list[Model] = []
        with suppress(XprobeError):
            if (command := process.command()) and command != self._command:
                self._command, rename = command, True
                records.append(process_record(process))
        before = self._names
        self._names = {
            tid: process.thread_name(tid) if rename or tid not in before else before[tid]
            for tid in process.thread_ids()
        }
        return records + [
            ThreadRecord(pid=process.pid, tid=tid, name=name)
            for tid, name in self._names.items()
            if name is not None and name != before.get(tid) and tid not in self.named_by_program
        ]
