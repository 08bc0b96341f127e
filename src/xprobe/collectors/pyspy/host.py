"""Checks that py-spy is installed and may read a process, and says how to fix it if not."""

import os
import shutil
import sys
import sysconfig

from xprobe.collectors.protocol import Check
from xprobe.collectors.registry import failed_check
from xprobe.collectors.sampling.tools import tool_version
from xprobe.errors import Code, XprobeError
from xprobe.target.linux import Capability
from xprobe.target.privileges import permission_denied
from xprobe.target.process.process import Process
from xprobe.target.runtimes.python import python_version

# This version gives qualified names for the frames of Python 3.11 and later.
_OLDEST_VERSION = (0, 4, 4)


def find_py_spy() -> str:
    """Returns the path of a py-spy that is new enough, or raises if there is none."""
    if chosen := os.environ.get("XPROBE_PY_SPY"):
        candidates = [chosen]
    else:
        # The py-spy that was installed with xprobe is not on PATH under sudo.
        folder = getattr(sys, "_MEIPASS", None) or sysconfig.get_path("scripts")
        candidates = [os.path.join(folder, "py-spy"), shutil.which("py-spy") or ""]
    for path in filter(None, candidates):
        if (tool_version(path) or ()) >= _OLDEST_VERSION:
            return path
    raise XprobeError(
        Code.COLLECTOR_UNAVAILABLE,
        "python:sample needs py-spy 0.4.4 or newer, and none was found.",
        [f"Run `{sys.executable} -m pip install -U py-spy`, or set XPROBE_PY_SPY to its path."],
    )


def not_python(process: Process) -> XprobeError:
    """Returns the error for a target that has no CPython."""
    return XprobeError(
        Code.COLLECTOR_UNAVAILABLE,
        f"python:sample needs CPython, and process {process.pid} has not loaded it.",
        ["Use cpu:sample, or see which process runs Python with `xprobe discover --pid PID`."],
    )


def require_readable(process: Process) -> None:
    """Raises unless this user may read the memory of the process."""
    try:
        os.close(os.open(f"/proc/{process.pid}/mem", os.O_RDONLY))
    except PermissionError:
        raise unreadable(process) from None
    except OSError:
        process.require_alive()


def unreadable(process: Process) -> XprobeError:
    """Returns the error for a target whose memory this user may not read."""
    return permission_denied(f"read the memory of process {process.pid}", [Capability.SYS_PTRACE])


def check(process: Process | None) -> Check:
    """Returns the line of `xprobe doctor` about py-spy."""
    try:
        path = find_py_spy()
        detail = f"{path} records python:sample."
        if process and python_version(process):
            require_readable(process)
        elif process:
            detail += " This process runs no CPython."
    except XprobeError as error:
        return failed_check("py-spy", error)
    return Check(name="py-spy", status="available", detail=detail)
