"""Reads the sockets of a process from /proc, and says whether it listens on one."""

import os
from contextlib import suppress
from pathlib import Path

from xprobe.target.process.process import Process
from xprobe.text import decode

TCP_LISTEN = "0A"
# For each table of /proc/net: the text that marks a listener, and the inode's column.
_LISTENERS = {"tcp": (TCP_LISTEN, 9), "tcp6": (TCP_LISTEN, 9), "unix": ("00010000", 6)}
_MARK_AT = 3


def socket_inodes(process: Process) -> set[int]:
    inodes = set()
    with suppress(OSError):
        for entry in list(os.scandir(f"/proc/{process.pid}/fd")):
            with suppress(OSError):
                if (link := os.readlink(entry)).startswith("socket:["):
                    inodes.add(int(link[len("socket:[") : -1]))
    return inodes


def listens(process: Process, tables: tuple[str, ...] = (*_LISTENERS,)) -> bool:
    """Says whether a process has a listening socket in any of those tables of /proc/net."""
    inodes = set(map(str, socket_inodes(process)))
    for table in tables if inodes else ():
        mark, inode_at = _LISTENERS[table]
        rows = socket_rows(process.pid, table, inode_at + 1)
        if any(row[_MARK_AT] == mark and row[inode_at] in inodes for row in rows):
            return True
    return False


def socket_rows(pid: int, table: str, columns: int) -> list[list[str]]:
    """Returns the rows of a table in /proc/net. What follows so many columns stays in one piece."""
    with suppress(OSError):
        lines = decode(Path(f"/proc/{pid}/net/{table}").read_bytes()).split("\n")[1:]
        rows = (line.split(maxsplit=columns) for line in lines)
        return [row for row in rows if len(row) >= columns]
    return []
