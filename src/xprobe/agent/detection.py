"""Detects agents in a process by the names of their mappings, without touching the process."""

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
# In a robust mutex's first word, these bits are the id of the thread that holds it.
_HOLDER_BITS = 0x3FFFFFFF


@dataclass(frozen=True)
class Marker:
    """Says how to reach a listening agent, which publishes this as the name of a mapping."""

    version: int
    socket_id: int
    secret_address: int


def find_listeners(process: Process) -> list[Marker]:
    """Returns the agents, of any version, that have a thread waiting for a connection."""
    markers = []
    for mapping in process.mappings():
        if found := _MARKER.match(mapping.path):
            markers.append(Marker(int(found[1]), int(found[2], 16), int(found[3], 16)))
    return markers


def find_listener(process: Process) -> Marker | None:
    """Returns this version's agent, if it is listening."""
    return next(
        (marker for marker in find_listeners(process) if marker.version == XP.AGENT_VERSION), None
    )


def has_agent(process: Process) -> bool:
    """Says whether this version's agent is loaded, be it listening, recording or dormant."""
    version = XP.AGENT_VERSION
    names = f"{_LIFELINE}:{version}:", f"/memfd:{XP.MARKER_PREFIX}:{version}:"
    return any(mapping.path.startswith(names) for mapping in process.mappings())


def has_ring(process: Process, inode: int) -> bool:
    return any(
        mapping.inode == inode and mapping.path.startswith(_RING) for mapping in process.mappings()
    )


def require_dormant(process: Process) -> None:
    """Raises `AGENT_IN_USE` if an agent of any version is recording there."""
    starts = {mapping.path.removesuffix(DELETED): mapping.start for mapping in process.mappings()}
    for suffix in (path.removeprefix(_RING) for path in starts if path.startswith(_RING)):
        # A ring with no lifeline is mapped only while it is in use.
        if not (found := _SUFFIX.fullmatch(suffix)):
            raise in_use(process.pid)
        if (lifeline := starts.get(_LIFELINE + suffix)) is None:
            continue
        if int.from_bytes(process.read_memory(lifeline, 4) or b"", "little") & _HOLDER_BITS:
            raise in_use(process.pid, int(found[1]))


def in_use(pid: int, other: int | None = None) -> XprobeError:
    """Returns the error for an agent that another xprobe, with the pid `other`, is using."""
    return XprobeError(
        Code.AGENT_IN_USE,
        f"Another xprobe{f' (pid {other})' if other else ''} is using the agent in process {pid}.",
        ["Wait for that recording to end, or stop it. eBPF selectors can be recorded alongside."],
        {"other_pid": other} if other else {},
    )
