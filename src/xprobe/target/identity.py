"""Which process this is, as a capture says it."""

import re

from xprobe.events import ProcessRecord
from xprobe.target.process import Process

_RANK_VARIABLES = (b"RANK", b"OMPI_COMM_WORLD_RANK", b"PMIX_RANK", b"PMI_RANK", b"SLURM_PROCID")


def rank_of(process: Process) -> int | None:
    """What torchrun, MPI or Slurm calls the process. Nothing else of its environment is kept."""
    environment = process.environment()
    values = (environment.get(name, b"") for name in _RANK_VARIABLES)
    return next((int(each) for each in values if re.fullmatch(rb"[0-9]{1,9}", each)), None)


def process_record(process: Process) -> ProcessRecord:
    return ProcessRecord(
        pid=process.pid,
        start_time=process.start_time,
        parent=process.parent(),
        command=process.command(),
        rank=rank_of(process),
    )
