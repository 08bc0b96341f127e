"""Reads the offsets into kernel structures that the eBPF programs need, from the kernel's BTF.

Each `*_layout` function returns compiler definitions for one feature. libbpf is not used: before
1.0, as with bcc 0.18, it refuses the whole file of a kernel that has BTF_KIND_ENUM64 (Linux 6.0).
"""

import struct
from array import array
from functools import cache
from pathlib import Path

from xprobe.errors import Code, XprobeError

_BTF = Path("/sys/kernel/btf/vmlinux")
_STRUCT, _UNION, _FUNCTION, _SECTION = 4, 5, 12, 15
# A type starts with three 32-bit words: its name, its kind and member count, and its size.
_HEAD_WORDS = 3
# The further words of a type, by its BTF_KIND_*: INT, ARRAY, VAR and DECL_TAG have a fixed number.
_EXTRA_WORDS = {1: 1, 3: 3, 14: 1, 17: 1}
# STRUCT, UNION, ENUM, FUNC_PROTO, DATASEC and ENUM64 have some for each member.
_MEMBER_WORDS = {4: 3, 5: 3, 6: 2, 13: 2, 15: 3, 19: 3}
# These are the same two tables as lists, which are faster to index.
_FIXED = [_HEAD_WORDS + _EXTRA_WORDS.get(kind, 0) for kind in range(32)]
_PER_MEMBER = [_MEMBER_WORDS.get(kind, 0) for kind in range(32)]
_WORDS_AT_ONCE = 10_000


def inheritance_layout() -> dict[str, int]:
    """Returns what inherited uprobes need. Without it, children are probed late."""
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
    found = offsets_of(members)
    # Before Linux 6.2 a task has two sets of perf events, and trace events are in the second.
    if found and found["TASK_AFTER_PERF_EVENTS"] - found["TASK_PERF_EVENTS"] == 16:
        found["TASK_PERF_EVENTS"] += 8
    return found


def hold_layout() -> dict[str, int]:
    """Returns what hold.c needs. Without it, binaries that were not foreseen are probed late."""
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
    return offsets_of(members)


def task_state_layout() -> dict[str, int]:
    """Returns what sched.c needs to see that a thread went to sleep.

    Without it, a sleep whose wake-up was missed counts as time in a run queue.
    """
    return offsets_of({"TASK_STATE": "task_struct.__state"})


def stack_layout() -> dict[str, int]:
    """Returns what waits.c needs to find where a stack ends. Without it, deep stacks are cut."""
    found = offsets_of(
        {"TASK_MEMORY": "task_struct.mm", "MEMORY_STACK_START": "mm_struct.start_stack"}
    )
    # These hold the thread pointer on x86-64 and on arm64.
    for member in ("fsbase", "uw"):
        if parts := offsets_of({"outer": "task_struct.thread", "inner": f"thread_struct.{member}"}):
            found["TASK_THREAD_POINTER"] = sum(parts.values())
    return found


def exit_layout() -> dict[str, int]:
    """Returns what `is_ending` in common.c needs.

    Without it, the pid of a child that has ended is recorded until xprobe removes it.
    """
    return offsets_of({"TASK_SIGNAL": "task_struct.signal", "SIGNAL_LIVE": "signal_struct.live"})


def pid_layout() -> dict[str, int]:
    """Returns what common.c and family.c need to read a task's pid in any namespace, or raises."""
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
    """Returns what files.c needs. Without it, syscalls do not name their files."""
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
    return offsets_of(members)


def offsets_of(members: dict[str, str]) -> dict[str, int]:
    """Returns the offset of each `structure.member`, or nothing at all if any is missing."""
    places = {name: path.split(".") for name, path in members.items()}
    try:
        found = _structures()
        return {name: found[structure][member] for name, (structure, member) in places.items()}
    except (OSError, LookupError, struct.error):
        return {}


@cache
def per_cpu_offsets() -> dict[str, int]:
    """Returns where each per-CPU variable lies in a CPU's area, or nothing if BTF does not say."""
    try:
        return _structures().variables(".data..percpu")
    except (OSError, LookupError, struct.error):
        return {}


def function_id(name: str) -> int | None:
    """Returns the id of a function of the kernel, by which a program is attached to it."""
    try:
        return _structures().function(name)
    except (OSError, LookupError, ValueError, struct.error):
        return None


def has_tracepoint(name: str) -> bool:
    """Says whether the kernel has a tracepoint, each of which has a type named after it."""
    try:
        return _structures().has_name(f"btf_trace_{name}")
    except (OSError, struct.error):
        return False


class _Types:
    """Looks structures up in BTF. It has over 100,000 types, so it is parsed only as needed."""

    def __init__(self, btf: bytes) -> None:
        header_size, types_at, types_size, strings_at = struct.unpack_from("=4xIIII", btf)
        self._btf, self._strings_at = btf, header_size + strings_at
        self._words = memoryview(btf)[header_size + types_at :][:types_size].cast("I")
        # This gives, by type id (from 1), the index in `_words` at which each type starts. The last
        # item is where parsing goes on.
        self._starts = array("I", [0, 0])
        self._structures: dict[str, int] = {}
        self._sections: dict[str, int] = {}

    def __getitem__(self, structure: str) -> dict[str, int]:
        """Returns the byte offset of each of a structure's members, and its size as "sizeof"."""
        while structure not in self._structures:
            self._read_more()
        number = self._structures[structure]
        return self._offsets(number) | {"sizeof": self._words[self._starts[number] + 2]}

    def variables(self, section: str) -> dict[str, int]:
        """Returns the byte offset of each variable in a section."""
        while self._starts[-1] < len(self._words):
            self._read_more()
        number = self._sections[section]
        at, end = self._starts[number : number + 2]
        members = struct.iter_unpack("III", self._words[at + _HEAD_WORDS : end])
        return {self._text(self._words[self._starts[one]]): offset for one, offset, _ in members}

    def has_name(self, name: str) -> bool:
        return self._btf.find(f"\0{name}\0".encode(), self._strings_at) >= 0

    def function(self, name: str) -> int:
        name_at = self._btf.index(f"\0{name}\0".encode(), self._strings_at) + 1 - self._strings_at
        number = 0
        while True:
            number += 1
            while len(self._starts) <= number + 1:
                self._read_more()
            at = self._starts[number]
            if self._words[at] == name_at and self._words[at + 1] >> 24 & 0x1F == _FUNCTION:
                return number

    def _offsets(self, number: int) -> dict[str, int]:
        """Returns a type's member offsets, including those in its anonymous unions and structs."""
        while len(self._starts) <= number + 1:
            self._read_more()
        found: dict[str, int] = {}
        at, end = self._starts[number : number + 2]
        if self._words[at + 1] >> 24 & 0x1F in (_STRUCT, _UNION):
            members = self._words[at + _HEAD_WORDS : end]
            for name, member_type, bits in struct.iter_unpack("III", members):
                offset = (bits & 0xFFFFFF) // 8
                if name:
                    found[self._text(name)] = offset
                else:
                    for inner_name, inner_offset in self._offsets(member_type).items():
                        found[inner_name] = offset + inner_offset
        return found

    def _read_more(self) -> None:
        """Indexes the next batch of types. Raises KeyError if there are no more."""
        words, starts = self._words, self._starts
        at, end = starts[-1], min(starts[-1] + _WORDS_AT_ONCE, len(words))
        if at >= end:
            raise KeyError("the kernel has no such type")
        while at < end:
            info = words[at + 1]
            kind = info >> 24 & 0x1F
            if kind == _STRUCT:
                self._structures.setdefault(self._text(words[at]), len(starts) - 1)
            elif kind == _SECTION:
                self._sections[self._text(words[at])] = len(starts) - 1
            at += _FIXED[kind] + _PER_MEMBER[kind] * (info & 0xFFFF)
            starts.append(at)

    def _text(self, offset: int) -> str:
        start = self._strings_at + offset
        return self._btf[start : self._btf.index(b"\0", start)].decode()


@cache
def _structures() -> _Types:
    return _Types(_BTF.read_bytes())
