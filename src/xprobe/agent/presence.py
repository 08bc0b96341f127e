"""What a process's mappings show of agents in it. Nothing here touches the process."""

import re
from dataclasses import dataclass

from xprobe.agent.layout import XP
from xprobe.errors import Code, XprobeError
from xprobe.target.process.process import DELETED, Process

_MARKER = re.compile(
    rf"/memfd:{XP.MARKER_PREFIX}:(\d{{1,9}}):([0-9a-f]{{1,16}}):([0-9a-f]{{1,16}})"
)
_RING, _LIFELINE = f"/memfd:{XP.RING_PREFIX}", f"/memfd:{XP.LIFELINE_PREFIX}"
_SUFFIX = re.compile(r":\d+:(\d{1,9}):\d+")
_HOLDER_BITS = 0x3FFFFFFF


@dataclass(frozen=True)
class Marker:
    """Where an agent listens."""

    version: int
    socket_id: int
    secret_address: int


def find_listeners(process: Process) -> list[Marker]:
    """Returns the agents, of any version, that have a thread waiting for a call."""
    matches = (_MARKER.match(each.path) for each in process.mappings())
    return [Marker(int(each[1]), int(each[2], 16), int(each[3], 16)) for each in matches if each]


def find_listener(process: Process) -> Marker | None:
    """Returns this version's agent, if it is listening."""
    return next((e for e in find_listeners(process) if e.version == XP.AGENT_VERSION), None)


def has_agent(process: Process) -> bool:
    """Whether this version's agent is loaded: listening, recording, or dormant since it was."""
    names = tuple(
        f"{each}:{XP.AGENT_VERSION}:" for each in (_LIFELINE, f"/memfd:{XP.MARKER_PREFIX}")
    )
    return any(each.path.startswith(names) for each in process.mappings())


def has_ring(process: Process, inode: int) -> bool:
    return any(each.inode == inode and each.path.startswith(_RING) for each in process.mappings())


def require_dormant(process: Process) -> None:
    """Raises `AGENT_IN_USE` if an agent of any version is recording there."""
    starts = {each.path.removesuffix(DELETED): each.start for each in process.mappings()}
    for suffix in (path.removeprefix(_RING) for path in starts if path.startswith(_RING)):
        # A ring with no lifeline is mapped only while it is in use.
        if not (found := _SUFFIX.fullmatch(suffix)):
            raise in_use(process.pid)
        if (lifeline := starts.get(_LIFELINE + suffix)) is None:
            continue
        if int.from_bytes(process.read_memory(lifeline, 4) or b"", "little") & _HOLDER_BITS:
            raise in_use(process.pid, int(found[1]))


def in_use(pid: int, other: int | None = None) -> XprobeError:
    return XprobeError(
        Code.AGENT_IN_USE,
        f"Another xprobe{f' (pid {other})' if other else ''} is using the agent in process {pid}.",
        ["Wait for that recording to end, or stop it. eBPF selectors can be recorded alongside."],
        {"other_pid": other} if other else {},
    )
