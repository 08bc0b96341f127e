"""Which process this is, as a capture says it."""

import re
from contextlib import suppress
from pathlib import Path

from xprobe.events import ProcessRecord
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


def process_record(process: Process) -> ProcessRecord:
    return ProcessRecord(
        pid=process.pid,
        start_time=process.start_time,
        parent=process.parent(),
        command=process.command(),
        rank=rank_of(process),
    )
