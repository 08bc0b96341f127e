"""Lets SIGINT, SIGTERM and SIGHUP end an analysis at once, whatever it is doing.

While this is enabled, a native handler removes the temporary paths, prints a report that was
written beforehand, and exits with 1. No Python runs, so it is never enabled during a recording.
"""

import ctypes
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal

from xprobe.errors import XprobeError
from xprobe.native import native_path

# As in native/quick_exit/quick_exit.c.
_MOST_PATHS = 8
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Handler:
    """The library's variables. Each array keeps alive the strings that are put in it."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library
        self.paths: Any = (ctypes.c_char_p * _MOST_PATHS).in_dll(library, "xp_temporary_paths")
        self.reports: dict[str, Any] = {
            name: (ctypes.c_char_p * 2).in_dll(library, f"xp_{name}")
            for name in ("interrupted", "out_of_memory")
        }
        self.has_printed_result = ctypes.c_int.in_dll(library, "xp_has_printed_result")
        self.command_pid = ctypes.c_int.in_dll(library, "xp_command_pid")


@cache
def _handler() -> _Handler | None:
    """A checkout that is not built can still read files, with Python's handling of signals."""
    try:
        return _Handler(ctypes.CDLL(str(native_path("libxprobe_quick_exit.so"))))
    except XprobeError:
        return None


def set_report(reason: Literal["interrupted", "out_of_memory"], stdout: str, stderr: str) -> None:
    if handler := _handler():
        handler.reports[reason][:] = [stdout.encode(), stderr.encode()]


def enable(command_pid: int = 0) -> None:
    """A launched command is passed the signal, and waited for."""
    if handler := _handler():
        handler.command_pid.value = command_pid
        handler.library.xp_quick_exit_enable()


def disable() -> None:
    if handler := _handler():
        handler.library.xp_quick_exit_disable()


def catch_crashes() -> None:
    """From now on, a library that crashes for want of address space ends xprobe in the same way."""
    if handler := _handler():
        handler.library.xp_quick_exit_catch_crashes()


def leave_stdout_alone() -> None:
    """Call before printing a JSON document, since standard output may hold only one."""
    if handler := _handler():
        handler.has_printed_result.value = True


@contextmanager
def delayed() -> Iterator[None]:
    """Holds signals back, as between making a path and passing it to `removing`."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def removing(path: str) -> Iterator[None]:
    """If xprobe ends within the block, this file or folder is removed."""
    handler = _handler()
    if not handler or all(handler.paths):
        yield
        return
    slot = handler.paths[:].index(None)
    handler.paths[slot] = os.fsencode(os.path.abspath(path))
    try:
        yield
    finally:
        handler.paths[slot] = None
