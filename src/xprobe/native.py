"""The native parts: where they are installed, and ctypes for what their headers define."""

import ctypes
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import xprobe
from xprobe.errors import Code, XprobeError

DRAIN_LIBRARY = "libxprobe_drain.so"


def native_path(name: str) -> Path:
    # An editable install keeps them in another folder than the Python source.
    for folder in xprobe.__path__:
        if (path := Path(folder, "_native", name)).exists():
            return path
    raise XprobeError(
        Code.COLLECTOR_UNAVAILABLE,
        f"xprobe's native part {name} is not built.",
        ["In a checkout, run scripts/setup."],
    )


def load_drain() -> ctypes.CDLL:
    return ctypes.CDLL(str(native_path(DRAIN_LIBRARY)), use_errno=True)


def read_layout(*headers: str) -> tuple[SimpleNamespace, SimpleNamespace]:
    """Constants and structures, so that each is defined once: XP_SHAPE_END becomes `SHAPE_END` of
    the first, and struct xp_site `site` of the second. Only a first member may be a struct."""
    text = "".join(native_path(name).read_text() for name in headers)
    numbers = {name: int(value) for name, value in re.findall(r"\bXP_(\w+) = (\d+),", text)}
    strings = dict(re.findall(r'^#define XP_(\w+) "(.*)"$', text, re.MULTILINE))
    structures: dict[str, Any] = {}
    for name, body in re.findall(r"^struct xp_(\w+) \{(.*?)^\};", text, re.DOTALL | re.MULTILINE):
        fields: list[tuple[str, Any]] = [
            (member, structures[inner])
            for inner, member in re.findall(r"\A\s*struct xp_(\w+) (\w+);", body)
        ]
        for sign, bits, member, length in re.findall(r"__([us])(\d+) (\w+)(?:\[(\w+)\])?;", body):
            kind = getattr(ctypes, f"c_{'u' if sign == 'u' else ''}int{bits}")
            if length:
                kind *= int(length) if length.isdigit() else numbers[length.removeprefix("XP_")]
            fields.append((member, kind))
        structures[name] = type(name, (ctypes.Structure,), {"_fields_": fields})
    return SimpleNamespace(**numbers, **strings), SimpleNamespace(**structures)
