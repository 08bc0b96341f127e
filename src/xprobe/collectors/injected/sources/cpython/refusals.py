"""Turns the agent's reasons for not hooking an interpreter into errors."""

from typing import Any

from xprobe.agent.layout import XP
from xprobe.errors import Code, XprobeError
from xprobe.target.runtimes.python import unsupported
from xprobe.text import decode


def refusal_in(status: Any) -> XprobeError | None:
    """Returns the error that a `struct xp_python_status` reports, if any."""
    detail = decode(bytes(status.detail).partition(b"\0")[0])
    if status.state == XP.PYTHON_UNSUPPORTED:
        return unsupported(_describe_unsupported(detail, has_known_version=bool(status.minor)))
    if status.state == XP.PYTHON_IN_USE and status.minor < XP.FIRST_WITH_MONITORING:
        return XprobeError(
            Code.PROFILER_IN_USE,
            "A profiler such as cProfile is active in the process, and before Python 3.12 a "
            "thread can have only one.",
            ["Stop that profiler, or use python:sample, which needs no hook."],
        )
    if status.state == XP.PYTHON_IN_USE:
        message = "Other tools have both of sys.monitoring's spare ids, 3 and 4."
        return XprobeError(Code.PROFILER_IN_USE, message, ["Stop one, or use python:sample."])
    if status.state == XP.PYTHON_NOT_RUNNING:
        message = "The process has loaded Python, but has not started it, or has finalised it."
        return XprobeError(Code.UNSUPPORTED_INTERPRETER, message, ["Attach while Python runs."])
    if status.state == XP.PYTHON_FAILED:
        return XprobeError(
            Code.INJECTION_FAILED,
            f"Python raised {detail} as the agent set its hooks, and is as it was.",
            ["An audit hook may forbid tracing."],
        )
    return None


def _describe_unsupported(version: str, has_known_version: bool) -> str:
    """Names an interpreter that the agent has refused, from its `sys.version`."""
    if not version:
        return "a Python that does not export its C API"
    description = f"CPython {version.partition(' ')[0]}"
    if "free-threading" in version:
        description = f"the free-threaded build of {description}"
    if has_known_version:
        description += ", built in a way that xprobe does not know"
    return description
