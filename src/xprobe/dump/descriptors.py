"""Describes a process's file descriptors: a file's path, a socket's peer, a pipe's other end."""

import ipaddress
import os
import re
import struct
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from xprobe.target.process.sockets import TCP_LISTEN, socket_rows
from xprobe.text import decode, listing, valid_unicode

# The search for the other end of a pipe gives up after this many descriptors.
_MOST_SEARCHED = 200_000


class PipeEnds:
    """Finds the processes that have a pipe open, among all that xprobe may inspect."""

    def others(self, pipe: str, pid: int, writers: bool) -> list[str]:
        """Names the processes that have one end of a pipe, as seen from process `pid`."""
        wanted = 0o200 if writers else 0o400
        found = {}
        for holder, path in self._descriptors.get(pipe, ()):
            with suppress(OSError):
                # The mode of the link shows how the descriptor was opened.
                if os.lstat(path).st_mode & wanted:
                    name = decode(Path(f"/proc/{holder}/comm").read_bytes().rstrip(b"\n"))
                    found[holder] = "this process" if holder == pid else f"{name} (pid {holder})"
        return list(found.values())

    @cached_property
    def _descriptors(self) -> dict[str, list[tuple[int, str]]]:
        found: dict[str, list[tuple[int, str]]] = {}
        searched = 0
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                for entry in list(os.scandir(f"/proc/{pid}/fd")):
                    if (searched := searched + 1) > _MOST_SEARCHED:
                        return {}
                    with suppress(OSError):
                        if (link := os.readlink(entry.path)).startswith("pipe:"):
                            found.setdefault(link, []).append((int(pid), entry.path))
        return found


class Descriptors:
    """Describes the descriptors of one process. It opens none of them."""

    def __init__(self, pid: int, pipes: PipeEnds) -> None:
        self._pid, self._pipes = pid, pipes
        self._watched: dict[int, list[int]] = {}

    def name(self, fd: int) -> str:
        """Returns a few words for a descriptor."""
        link = self._link(fd)
        if socket := re.fullmatch(r"socket:\[(\d+)\]", link):
            return self._sockets.get(socket[1], f"a socket (fd {fd})")
        if link.startswith("pipe:"):
            return f"a pipe (fd {fd})"
        if link.startswith("anon_inode:"):
            return f"{link.removeprefix('anon_inode:').strip('[]')} (fd {fd})"
        return link or f"fd {fd}"

    def name_with_peers(self, fd: int, is_writing: bool) -> str:
        """Is like `name`, but also says who has the other end of a pipe."""
        link = self._link(fd)
        if link.startswith("pipe:") and (
            others := self._pipes.others(link, self._pid, writers=not is_writing)
        ):
            return f"{self.name(fd)} {'to' if is_writing else 'from'} {listing(others, 3)}"
        return self.name(fd)

    def watched_by(self, epoll: int) -> list[int]:
        if epoll not in self._watched:
            self._watched[epoll] = []
            with suppress(OSError):
                text = Path(f"/proc/{self._pid}/fdinfo/{epoll}").read_bytes()
                self._watched[epoll] = sorted(map(int, re.findall(rb"(?m)^tfd: +(\d+)", text)))
        return self._watched[epoll]

    def _link(self, fd: int) -> str:
        with suppress(OSError):
            return valid_unicode(os.readlink(f"/proc/{self._pid}/fd/{fd}"))
        return ""

    @cached_property
    def _sockets(self) -> dict[str, str]:
        """Describes each socket in the process's network namespace, by its inode."""
        found = {}
        for table in ("tcp", "tcp6", "udp", "udp6"):
            protocol = table[:3].upper()
            for fields in socket_rows(self._pid, table, 10):
                local, peer, state, inode = *fields[1:4], fields[9]
                if state == TCP_LISTEN or peer.endswith(":0000"):
                    found[inode] = f"{protocol} port {_address(local)}"
                else:
                    found[inode] = f"{protocol} peer {_address(peer)}"
        for fields in socket_rows(self._pid, "unix", 7):
            if len(fields) > 7:
                found[fields[6]] = f"Unix socket {fields[7]}"
        return found


def _address(text: str) -> str:
    """Converts an address in /proc/net, which is in 32-bit words of the host's byte order."""
    digits, port = text.split(":")
    words = [int(digits[at : at + 8], 16) for at in range(0, len(digits), 8)]
    host = ipaddress.ip_address(struct.pack(f"{len(words)}I", *words))
    if isinstance(host, ipaddress.IPv6Address):
        return f"{host.ipv4_mapped or f'[{host}]'}:{int(port, 16)}"
    return f"{host}:{int(port, 16)}"
