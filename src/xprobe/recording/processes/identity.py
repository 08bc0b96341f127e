"""The records that say which process and threads a capture is of."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress

from xprobe.errors import XprobeError
from xprobe.events import Model, ThreadRecord
from xprobe.target.process.identity import has_set_title, process_record, rank_of
from xprobe.target.process.process import Process


def output_path(template: str, process: Process) -> str:
    """Expands `%h`, `%p`, `%r` and `%%`. A process with no rank counts as rank 0.

    The folder of a pattern is made, since many hosts and ranks may be the first to need it.
    """
    values = {"%h": os.uname().nodename, "%p": process.pid, "%r": rank_of(process) or 0, "%%": "%"}
    path = re.sub("%[hpr%]", lambda found: str(values[found[0]]), template)
    if path != template:
        with suppress(OSError):  # opening the file says what is wrong
            os.makedirs(os.path.dirname(path), exist_ok=True)
    return path


class Census:
    def __init__(self, process: Process, named_by_program: Mapping[int | None, int | None]) -> None:
        """`named_by_program` has the pid of each thread with a better name than the kernel's."""
        self._process, self._named_by_program = process, named_by_program
        self._command: list[str] | str = []
        self._names: dict[int, str | None] = {}
        self.rank: int | None = None

    def changes(self, rename: bool = False) -> list[Model]:
        """Records for a new command line and new threads; with `rename`, for new names too."""
        process = self._process
        records: list[Model] = []
        with suppress(XprobeError):
            record = process_record(process)
            # A title may hide the rank that it was seen to have.
            if record.rank is None and has_set_title(process):
                record.rank = self.rank
            # One that has ended while it was read seems to have lost its rank.
            is_new = (record.command, record.rank) != (self._command, self.rank)
            if record.command and is_new and process.command():
                self._command, self.rank, rename = record.command, record.rank, True
                records.append(record)
        before = self._names
        self._names = {
            tid: process.thread_name(tid) if rename or tid not in before else before[tid]
            for tid in process.thread_ids()
        }
        return records + [
            ThreadRecord(pid=process.pid, tid=tid, name=name)
            for tid, name in self._names.items()
            if name is not None
            and name != before.get(tid)
            and self._named_by_program.get(tid) != process.pid
        ]
