"""Finds the installed native parts, and loads ctypes for what their headers define."""

import ctypes
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import xprobe
from xprobe.errors import Code, XprobeError

DRAIN_LIBRARY = "libxprobe_drain.so"


def native_path(name: str) -> Path:
    """Returns the path of a file that CMake installed. Raises if it has not been built."""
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


def read_layout(name: str) -> tuple[SimpleNamespace, SimpleNamespace]:
    """Returns the constants and the structs of the headers that CMakeLists.txt lists under `name`.

    XP_RECORD_END becomes `RECORD_END` of the first, and struct xp_site `site` of the second.
    """
    path = native_path(f"layouts/{name}.py")
    layout: dict[str, Any] = {}
    exec(compile(path.read_bytes(), path, "exec"), layout)
    return SimpleNamespace(**layout["constants"]), SimpleNamespace(**layout["structs"])
