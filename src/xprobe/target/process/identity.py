"""Which process this is, as a capture says it."""

import re
from contextlib import suppress

from xprobe.errors import XprobeError
from xprobe.events import ProcessRecord
from xprobe.target.process.process import Process

_RANK_VARIABLES = (b"RANK", b"OMPI_COMM_WORLD_RANK", b"PMIX_RANK", b"PMI_RANK", b"SLURM_PROCID")


def rank_of(process: Process) -> int | None:
    """What torchrun, MPI or Slurm calls the process. Nothing else of its environment is kept."""
    rank = _rank_in(process.environment())
    if rank is None and has_set_title(process):
        # A worker of nginx empties its environment as well, and is a fork of its master.
        with suppress(XprobeError):
            parent = Process(process.parent())
            if process.is_fork_of(parent):
                return _rank_in(parent.environment())
    return rank


def has_set_title(process: Process) -> bool:
    with suppress(XprobeError):
        return process.first_environment() is None
    return False


def _rank_in(environment: dict[bytes, bytes]) -> int | None:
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
