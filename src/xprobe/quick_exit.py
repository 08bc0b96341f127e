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

# This must agree with native/quick_exit/quick_exit.c.
_MOST_PATHS = 8
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Handler:
    """Gives access to the library's variables. Each array keeps the strings put in it alive."""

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
    """Loads the library, or returns None in a checkout that is not built.

    Such a checkout can still read files, with Python's own handling of signals.
    """
    try:
        return _Handler(ctypes.CDLL(str(native_path("libxprobe_quick_exit.so"))))
    except XprobeError:
        return None


def set_report(reason: Literal["interrupted", "out_of_memory"], stdout: str, stderr: str) -> None:
    """Sets what the handler prints if it ends xprobe for that reason."""
    if handler := _handler():
        handler.reports[reason][:] = [stdout.encode(), stderr.encode()]


def enable(command_pid: int = 0) -> None:
    """Installs the handler. Given a launched command, it passes the signal on and waits for it."""
    if handler := _handler():
        handler.command_pid.value = command_pid
        handler.library.xp_quick_exit_enable()


def disable() -> None:
    if handler := _handler():
        handler.library.xp_quick_exit_disable()


def catch_crashes() -> None:
    """Makes a library's crash for want of address space end xprobe with a report too."""
    if handler := _handler():
        handler.library.xp_quick_exit_catch_crashes()


def leave_stdout_alone() -> None:
    """Keeps the handler from printing to standard output.

    Call it before printing a JSON document, since standard output may hold only one.
    """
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
    """Has the handler remove a file or folder if it ends xprobe within the block."""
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
