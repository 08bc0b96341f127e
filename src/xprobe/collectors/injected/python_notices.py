"""What a recording of Python may be missing, each with its remedy."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from xprobe.agent.layout import XP
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector
from xprobe.target.runtimes.python import unsupported
from xprobe.target.runtimes.python_functions import Function
from xprobe.text import close_names, counted, decode, did_you_mean

WHY_SILENT = {
    "python": "no such function ran while it was recorded, outside what was excluded or too short",
    "gc": "there was no collection while it was recorded",
    "span": (
        "the program entered no such xprobe.span while it was recorded, "
        "outside code that torch.compile has compiled"
    ),
    "mark": (
        "the program made no such xprobe.mark while it was recorded, "
        "outside code that torch.compile has compiled"
    ),
}


def slowed() -> Notice:
    message = (
        "Before Python 3.12, the hook slows all Python code while it is on, up to about "
        "four times. Latencies include that."
    )
    return Notice(code=NoticeCode.PYTHON_SLOWED, message=message)


def not_loaded(selector: Selector, loaded: Sequence[Function]) -> Notice:
    assert selector.scope
    near = [
        each.qualname for each in loaded if selector.scope.matches(each.module) or each.main_name
    ]
    advice = did_you_mean(close_names(selector.name.text.strip("*"), near)) or [
        "`xprobe list --pid PID 'python:*'` prints those that are."
    ]
    message = (
        f"No function of {selector.text} is seen to be loaded. It is recorded if one runs. "
        f"{advice[0]}"
    )
    return Notice(code=NoticeCode.PYTHON_NOT_LOADED, message=message, selector=selector.text)


def failure(status: Any) -> XprobeError | None:
    """Of a `struct xp_python_status`."""
    detail = decode(bytes(status.detail).partition(b"\0")[0])
    if status.state == XP.PYTHON_UNSUPPORTED:
        build = "the free-threaded build of " * ("free-threading" in detail)
        known = f"{build}CPython {detail.partition(' ')[0]}"
        known += ", built in a way that xprobe does not know" * bool(status.minor)
        return unsupported(known if detail else "a Python that does not export its C API")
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


def finalised() -> Notice:
    message = (
        "The process finalised its interpreter and ran on. Any that it started afterwards was not "
        "recorded. Attach to it again."
    )
    return Notice(code=NoticeCode.PYTHON_FINALISED, message=message)


def no_gil(seconds: float) -> XprobeError:
    return XprobeError(
        Code.INJECTION_FAILED,
        f"The agent could not get the GIL in {seconds:g} s, so a thread is in native code with it.",
        ["cpu:sample shows which code that is."],
    )


def from_totals(totals: Counter[str]) -> Iterator[Notice]:
    if totals["displaced"]:
        message = (
            "A profiler took the hook from one or more threads during the recording, so their "
            "calls from then on are missing. From Python 3.12, both can run."
        )
        yield Notice(code=NoticeCode.PYTHON_HOOK_DISPLACED, message=message)
    if missed := totals["missed_threads"]:
        message = (
            f"Native threads called into Python {counted(missed, 'time')} before they could be "
            "hooked, so calls on them are missing. From Python 3.12, none is."
        )
        yield Notice(code=NoticeCode.PYTHON_THREADS_MISSED, message=message)
