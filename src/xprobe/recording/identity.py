"""The records that say which process and threads a capture is of."""

import os
import re
from contextlib import suppress
from pathlib import Path

from xprobe.errors import XprobeError
from xprobe.events import Model, ProcessRecord, ThreadRecord
from xprobe.target.process import Process

_RANK_VARIABLES = (b"RANK", b"OMPI_COMM_WORLD_RANK", b"PMIX_RANK", b"PMI_RANK", b"SLURM_PROCID")


def rank_of(process: Process) -> int | None:
    """What torchrun, MPI or Slurm calls the process. Nothing else of its environment is kept."""
    with suppress(OSError):
        environment = Path(f"/proc/{process.pid}/environ").read_bytes()
        for name in _RANK_VARIABLES:
            if found := re.search(rb"(?:^|\0)" + name + rb"=([0-9]{1,9})\0", environment):
                return int(found[1])
    return None


def output_path(template: str, process: Process) -> str:
    """Expands `%h`, `%p`, `%r` and `%%`. A process with no rank counts as rank 0."""
    values = {"%h": os.uname().nodename, "%p": process.pid, "%r": rank_of(process) or 0, "%%": "%"}
    return re.sub("%[hpr%]", lambda found: str(values[found[0]]), template)


class Census:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._command: list[str] = []
        self._names: dict[int, str | None] = {}

    def changes(self, rename: bool = False) -> list[Model]:
        """Records for a new command line and new threads; with `rename`, for new names too."""
        process = self._process
        records: list[Model] = []
        with suppress(XprobeError):
            if (command := process.command()) and command != self._command:
                self._command, rename = command, True
                records.append(
                    ProcessRecord(
                        pid=process.pid,
                        start_time=process.start_time,
                        parent=process.parent(),
                        command=command,
                        rank=rank_of(process),
                    )
                )
        before = self._names
        self._names = {
            tid: process.thread_name(tid) if rename or tid not in before else before[tid]
            for tid in process.thread_ids()
        }
        return records + [
            ThreadRecord(pid=process.pid, tid=tid, name=name)
            for tid, name in self._names.items()
            if name is not None and name != before.get(tid)
        ]
