"""Says whether a process has sockets, and whether it listens on one."""

import os
from contextlib import suppress
from pathlib import Path

from xprobe.target.process.process import Process

# For each table of /proc/net: the column that marks a listener, its text, and the inode's column.
_LISTENERS = {"tcp": (3, b"0A", 9), "tcp6": (3, b"0A", 9), "unix": (3, b"00010000", 6)}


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
    inodes = {b"%d" % inode for inode in socket_inodes(process)}
    for table in tables if inodes else ():
        mark_at, mark, inode_at = _LISTENERS[table]
        with suppress(OSError):
            rows = map(
                bytes.split, Path(f"/proc/{process.pid}/net/{table}").read_bytes().split(b"\n")
            )
            if any(
                len(row) > inode_at and row[mark_at] == mark and row[inode_at] in inodes
                for row in rows
            ):
                return True
    return False
