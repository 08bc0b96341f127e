"""The few offsets into kernel structures that the programs need, from the kernel's BTF."""

import struct
from pathlib import Path

from xprobe.errors import Code, XprobeError

_BTF = Path("/sys/kernel/btf/vmlinux")
_STRUCT = 4
# Bytes that follow a type's header, by kind: once, and for each member.
_FIXED = {1: 4, 3: 12, 14: 4, 17: 4}
_PER_MEMBER = {4: 12, 5: 12, 6: 8, 13: 8, 15: 12, 19: 12}


def signal_mask_layout() -> dict[str, int]:
    """The definition that `on_loader` in uprobes.c needs. Without it, libraries are probed late."""
    try:
        return {
            "TASK_BLOCKED": _structures(_BTF.read_bytes(), "task_struct")["task_struct"]["blocked"]
        }
    except (OSError, KeyError, struct.error):
        return {}


def pid_layout() -> dict[str, int]:
    """The definitions that `outer_tid` in common.c needs."""
    try:
        found = _structures(_BTF.read_bytes(), "task_struct pid upid")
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


def _structures(btf: bytes, wanted: str) -> dict[str, dict[str, int]]:
    header_size, types_at, types_size, strings_at = struct.unpack_from("<4xIIII", btf)

    def text(offset: int) -> str:
        start = header_size + strings_at + offset
        return btf[start : btf.index(b"\0", start)].decode()

    found: dict[str, dict[str, int]] = {}
    missing = set(wanted.split())
    at = header_size + types_at
    while missing and at < header_size + types_at + types_size:
        name, info, size = struct.unpack_from("<III", btf, at)
        kind, count = info >> 24 & 0x1F, info & 0xFFFF
        at += 12
        if kind == _STRUCT and text(name) in missing:
            missing.remove(text(name))
            members = struct.iter_unpack("<I4xI", btf[at : at + 12 * count])
            offsets = {text(member): (bits & 0xFFFFFF) // 8 for member, bits in members}
            found[text(name)] = offsets | {"sizeof": size}
        at += _FIXED.get(kind, 0) + _PER_MEMBER.get(kind, 0) * count
    return found
