"""LLVM's demangler, kept from killing xprobe.

It limits neither its recursion nor its output: a long name overflows the stack, and a short one
that keeps referring to itself fills all memory. So a name that cannot be shown to be harmless is
demangled in a helper process, which runs this file.
"""

import atexit
import json
import os
import re
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pycxxfilt

from xprobe.target.helper_programs import helper_command, helper_environment

_LONGEST_RESULT = 256 << 10
_LONGEST_HARMLESS = 2048
_MOST_HARMLESS_GROWTH = 1 << 22
_HELPER_BYTES = 256 << 20
_HELPER_CPU_S = 1
_MOST_WASTED_S = 10
# Each can double what came before it. Some matches are only parts of identifiers.
_CXX_REFERENCE = re.compile(r"S[0-9A-Z]*+_|T(?:L[0-9]++_)?[0-9]*+_")
_RUST_REFERENCE = re.compile("B")
# Each can repeat what follows it, once for every character of the name.
_CXX_REPETITION = re.compile("Dp|sp|sZ|f[lrLR]")
_RUST_REPETITION = re.compile("G")


def demangle(symbol: str) -> str | None:
    """None if it is not a valid name, or one beyond all reason."""
    return _demangle_here(symbol) if _is_harmless(symbol) else _helper.demangle(symbol)


def _is_harmless(symbol: str) -> bool:
    if len(symbol) > _LONGEST_HARMLESS:
        return False
    is_rust = symbol.startswith("_R")
    references = (_RUST_REFERENCE if is_rust else _CXX_REFERENCE).findall(symbol)
    repetitions = (_RUST_REPETITION if is_rust else _CXX_REPETITION).findall(symbol)
    growth: int = len(symbol) ** (1 + len(repetitions)) << len(references)
    return growth <= _MOST_HARMLESS_GROWTH


def _demangle_here(symbol: str) -> str | None:
    with suppress(ValueError):
        text = pycxxfilt.demangle(symbol)
        return text if text and len(text) <= _LONGEST_RESULT else None
    return None


class _Helper:
    """Started when it is first needed, and again after a name has killed it."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._wasted_s = 0.0
        atexit.register(self._stop)

    def demangle(self, symbol: str) -> str | None:
        with self._lock:
            if self._wasted_s > _MOST_WASTED_S:
                return None
            began, text, has_answered = time.monotonic(), None, False
            try:
                with suppress(OSError, ValueError):
                    text, has_answered = self._ask(symbol), True
            finally:
                if not has_answered:
                    self._stop()
            self._wasted_s += 0 if text else time.monotonic() - began
            return text

    def _ask(self, symbol: str) -> str | None:
        # In a session of its own, Ctrl-C leaves it to serve the end of a recording.
        process = self._process = self._process or subprocess.Popen(
            helper_command(__name__),
            env=helper_environment(os.environ),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert process.stdin
        assert process.stdout
        process.stdin.write(json.dumps(symbol).encode() + b"\n")
        process.stdin.flush()
        text: str | None = json.loads(process.stdout.readline())
        return text

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()


def _serve() -> None:
    """Answers each line of JSON with one, until xprobe has gone."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # it is lower already
        resource.setrlimit(resource.RLIMIT_DATA, (_HELPER_BYTES, _HELPER_BYTES))
    for line in sys.stdin.buffer:
        signal.setitimer(signal.ITIMER_PROF, _HELPER_CPU_S)
        sys.stdout.buffer.write(json.dumps(_demangle_here(json.loads(line))).encode() + b"\n")
        sys.stdout.buffer.flush()


_helper = _Helper()

if __name__ == "__main__":
    _serve()
