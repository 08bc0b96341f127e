"""The few offsets into kernel structures that the programs need, from the kernel's BTF."""

import struct
from array import array
from functools import cache
from pathlib import Path

from xprobe.errors import Code, XprobeError

_BTF = Path("/sys/kernel/btf/vmlinux")
_STRUCT, _UNION = 4, 5
# Bytes that follow a type's header, by kind: once, and for each member.
_FIXED = {1: 4, 3: 12, 14: 4, 17: 4}
_PER_MEMBER = {4: 12, 5: 12, 6: 8, 13: 8, 15: 12, 19: 12}


def signal_mask_layout() -> dict[str, int]:
    """The definition that `on_loader` in uprobes.c needs. Without it, libraries are probed late."""
    return _offsets({"TASK_BLOCKED": "task_struct.blocked"})


def task_state_layout() -> dict[str, int]:
    """The definition of sched.c. Without it, a sleep whose waking was missed is a run queue."""
    return _offsets({"TASK_STATE": "task_struct.__state"})


def exit_layout() -> dict[str, int]:
    """For `is_ending` in common.c. Without them, a dead child's pid counts until it is removed."""
    return _offsets({"TASK_SIGNAL": "task_struct.signal", "SIGNAL_LIVE": "signal_struct.live"})


def pid_layout() -> dict[str, int]:
    """The definitions that `outer_tid` in common.c needs."""
    try:
        found = _structures()
        return {
            "TASK_THREAD_PID": found["task_struct"]["thread_pid"],
            "PID_LEVEL": found["pid"]["level"],
            "PID_NUMBERS": found["pid"]["numbers"] + found["upid"]["nr"],
            "UPID_SIZE": found["upid"]["sizeof"],
        }
    except (OSError, KeyError, struct.error):
        raise XprobeError(
            Code.COLLECTOR_UNAVAILABLE,
            "xprobe and the target are in different PID namespaces, neither of them the host's, "
            "and the kernel has no BTF from which to translate thread ids.",
            ["Run xprobe on the host, or in the target's namespace."],
        ) from None


def file_layout() -> dict[str, int]:
    """The definitions of files.c. Without them, syscalls do not name their files."""
    members = {
        "TASK_FILES": "task_struct.files",
        "FILES_TABLE": "files_struct.fdt",
        "TABLE_FDS": "fdtable.fd",
        "FILE_PATH": "file.f_path",
        "FILE_INODE": "file.f_inode",
        "FILE_PRIVATE": "file.private_data",
        "INODE_MODE": "inode.i_mode",
        "DENTRY_PARENT": "dentry.d_parent",
        "DENTRY_NAME": "dentry.d_name",
        "MOUNT_MNT": "mount.mnt",
        "MOUNT_POINT": "mount.mnt_mountpoint",
        "MOUNT_PARENT": "mount.mnt_parent",
        "SOCKET_SOCK": "socket.sk",
        "SOCK_ADDRESS6": "sock_common.skc_v6_daddr",
    }
    return _offsets(members)


def _offsets(members: dict[str, str]) -> dict[str, int]:
    """All of them, or none."""
    places = {name: each.split(".") for name, each in members.items()}
    try:
        found = _structures()
        return {name: found[structure][member] for name, (structure, member) in places.items()}
    except (OSError, KeyError, struct.error):
        return {}


class _Types:
    """There are over 100,000, and the usual ones come early, so they are read only as needed."""

    def __init__(self, btf: bytes) -> None:
        header_size, types_at, types_size, strings_at = struct.unpack_from("<4xIIII", btf)
        self._btf, self._strings_at = btf, header_size + strings_at
        self._at, self._end = header_size + types_at, header_size + types_at + types_size
        # By number, from 1: where each type's members are, and how many.
        self._members, self._counts = array("I", [0]), array("H", [0])
        self._structures: dict[str, tuple[int, int]] = {}

    def __getitem__(self, structure: str) -> dict[str, int]:
        while structure not in self._structures:
            self._read_next()
        number, size = self._structures[structure]
        return self._offsets(number) | {"sizeof": size}

    def _offsets(self, number: int) -> dict[str, int]:
        """With those of the members of its anonymous unions and structures."""
        while len(self._members) <= number:
            self._read_next()
        found: dict[str, int] = {}
        at, count = self._members[number], self._counts[number]
        for name, inner, bits in struct.iter_unpack("<III", self._btf[at : at + 12 * count]):
            own = {self._text(name): 0} if name else self._offsets(inner)
            found |= {member: (bits & 0xFFFFFF) // 8 + each for member, each in own.items()}
        return found

    def _read_next(self) -> None:
        if self._at >= self._end:
            raise KeyError("the kernel has no such type")
        name, info, size = struct.unpack_from("<III", self._btf, self._at)
        kind, count = info >> 24 & 0x1F, info & 0xFFFF
        if kind == _STRUCT:
            self._structures.setdefault(self._text(name), (len(self._members), size))
        self._members.append(self._at + 12)
        self._counts.append(count * (kind in (_STRUCT, _UNION)))
        self._at += 12 + _FIXED.get(kind, 0) + _PER_MEMBER.get(kind, 0) * count

    def _text(self, offset: int) -> str:
        start = self._strings_at + offset
        return self._btf[start : self._btf.index(b"\0", start)].decode()


@cache
def _structures() -> _Types:
    return _Types(_BTF.read_bytes())
