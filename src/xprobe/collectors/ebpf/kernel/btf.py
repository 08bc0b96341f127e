"""The few offsets into kernel structures that the programs need, from the kernel's BTF."""

import struct
from array import array
from functools import cache
from pathlib import Path

from xprobe.errors import Code, XprobeError

_BTF = Path("/sys/kernel/btf/vmlinux")
_STRUCT, _UNION = 4, 5
# A type's 32-bit words, by its kind: once, and for each member.
_FIXED = [3 + {1: 1, 3: 3, 14: 1, 17: 1}.get(kind, 0) for kind in range(32)]
_PER_MEMBER = [{4: 3, 5: 3, 6: 2, 13: 2, 15: 3, 19: 3}.get(kind, 0) for kind in range(32)]
_WORDS_AT_ONCE = 10_000


def inheritance_layout() -> dict[str, int]:
    """The definitions that inherited uprobes need. Without them, children are probed late."""
    members = {
        "TASK_UPROBES": "task_struct.utask",
        "UPROBES_DISPATCH": "uprobe_task.vaddr",
        "DISPATCH_PROBE": "uprobe_dispatch_data.tu",
        "PROBE_COMMON": "trace_uprobe.tp",
        "COMMON_ARGUMENTS": "trace_probe.args",
        "ARGUMENT_CODE": "probe_arg.code",
        "CODE_CONSTANT": "fetch_insn.immediate",
        "TASK_PERF_EVENTS": "task_struct.perf_event_ctxp",
        "TASK_AFTER_PERF_EVENTS": "task_struct.perf_event_mutex",
    }
    found = _offsets(members)
    # Before Linux 6.2 a task has two sets of perf events, and trace events are in the second.
    if found and found["TASK_AFTER_PERF_EVENTS"] - found["TASK_PERF_EVENTS"] == 16:
        found["TASK_PERF_EVENTS"] += 8
    return found


def hold_layout() -> dict[str, int]:
    """The definitions of hold.c. Without them, binaries that were not foreseen are probed late."""
    members = {
        "MAPPING_FILE": "vm_area_struct.vm_file",
        "EXEC_FILE": "linux_binprm.file",
        "MAPPED_INODE": "file.f_inode",
        "MAPPED_PATH": "file.f_path",
        "PATH_DENTRY": "path.dentry",
        "INODE_NUMBER": "inode.i_ino",
        "INODE_SIZE": "inode.i_size",
        "ENTRY_NAME": "dentry.d_name",
        "NAME_TEXT": "qstr.name",
    }
    return _offsets(members)


def task_state_layout() -> dict[str, int]:
    """The definition of sched.c. Without it, a sleep whose waking was missed is a run queue."""
    return _offsets({"TASK_STATE": "task_struct.__state"})


def exit_layout() -> dict[str, int]:
    """For `is_ending` in common.c. Without them, a dead child's pid counts until it is removed."""
    return _offsets({"TASK_SIGNAL": "task_struct.signal", "SIGNAL_LIVE": "signal_struct.live"})


def pid_layout() -> dict[str, int]:
    """The definitions that `outer_tid` in common.c needs, and by which family.c reads a pid."""
    try:
        found = _structures()
        return {
            "TASK_THREAD_PID": found["task_struct"]["thread_pid"],
            "PID_LEVEL": found["pid"]["level"],
            "PID_NUMBERS": found["pid"]["numbers"] + found["upid"]["nr"],
            "UPID_SIZE": found["upid"]["sizeof"],
        }
    except (OSError, LookupError, struct.error):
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
    except (OSError, LookupError, struct.error):
        return {}


class _Types:
    """There are over 100,000, so they are read only as far as is needed."""

    def __init__(self, btf: bytes) -> None:
        header_size, types_at, types_size, strings_at = struct.unpack_from("=4xIIII", btf)
        self._btf, self._strings_at = btf, header_size + strings_at
        self._words = memoryview(btf)[header_size + types_at :][:types_size].cast("I")
        # By number, from 1: the word at which each type begins. The last has yet to be read.
        self._starts = array("I", [0, 0])
        self._structures: dict[str, int] = {}

    def __getitem__(self, structure: str) -> dict[str, int]:
        while structure not in self._structures:
            self._read_more()
        number = self._structures[structure]
        return self._offsets(number) | {"sizeof": self._words[self._starts[number] + 2]}

    def _offsets(self, number: int) -> dict[str, int]:
        """With those of the members of its anonymous unions and structures."""
        while len(self._starts) <= number + 1:
            self._read_more()
        found: dict[str, int] = {}
        at, end = self._starts[number : number + 2]
        if self._words[at + 1] >> 24 & 0x1F in (_STRUCT, _UNION):
            for name, inner, bits in struct.iter_unpack("III", self._words[at + 3 : end]):
                own = {self._text(name): 0} if name else self._offsets(inner)
                found |= {member: (bits & 0xFFFFFF) // 8 + each for member, each in own.items()}
        return found

    def _read_more(self) -> None:
        words, starts = self._words, self._starts
        at, end = starts[-1], min(starts[-1] + _WORDS_AT_ONCE, len(words))
        if at >= end:
            raise KeyError("the kernel has no such type")
        while at < end:
            info = words[at + 1]
            kind = info >> 24 & 0x1F
            if kind == _STRUCT:
                self._structures.setdefault(self._text(words[at]), len(starts) - 1)
            at += _FIXED[kind] + _PER_MEMBER[kind] * (info & 0xFFFF)
            starts.append(at)

    def _text(self, offset: int) -> str:
        start = self._strings_at + offset
        return self._btf[start : self._btf.index(b"\0", start)].decode()


@cache
def _structures() -> _Types:
    return _Types(_BTF.read_bytes())
