"""ctypes for the structures and constants of the C headers, so that each is defined once."""

import ctypes
import re
from types import SimpleNamespace
from typing import Any

from xprobe.native import native_path


def _parse(text: str) -> tuple[dict[str, int], dict[str, Any]]:
    constants = {name: int(value) for name, value in re.findall(r"\bXP_(\w+) = (\d+),", text)}
    structures = {}
    for name, body in re.findall(r"^struct xp_(\w+) \{(.*?)^\};", text, re.DOTALL | re.MULTILINE):
        fields = []
        for sign, bits, member, length in re.findall(r"__([us])(\d+) (\w+)(?:\[(\w+)\])?;", body):
            kind = getattr(ctypes, f"c_{'u' if sign == 'u' else ''}int{bits}")
            if length:
                kind *= int(length) if length.isdigit() else constants[length.removeprefix("XP_")]
            fields.append((member, kind))
        structures[name] = type(name, (ctypes.Structure,), {"_fields_": fields})
    return constants, structures


_constants, _structures = _parse(
    native_path("bpf/records.h").read_text() + native_path("drain.h").read_text()
)
# XP_SHAPE_END is `XP.SHAPE_END`, and struct xp_site is `xp.site`.
XP = SimpleNamespace(**_constants)
xp = SimpleNamespace(**_structures)
