"""Calls LLVM's demangler in such a way that no name can kill xprobe.

The demangler limits neither its recursion nor its output: a long name overflows the stack, and a
short one that keeps referring to itself fills all memory. So a name that cannot be shown to be
harmless is demangled in a helper process, which runs this file.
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
# A back-reference can double the output so far. Some matches are only parts of identifiers.
_CXX_REFERENCE = re.compile(r"S[0-9A-Z]*+_|T(?:L[0-9]++_)?[0-9]*+_")
_RUST_REFERENCE = re.compile("B")
# A pack expansion, a fold or a Rust binder can repeat its operand once for every character.
_CXX_REPETITION = re.compile("Dp|sp|sZ|f[lrLR]")
_RUST_REPETITION = re.compile("G")


def demangle(symbol: str) -> str | None:
    """Returns the demangled name, or None if it is invalid or costs too much to demangle."""
    return _demangle_here(symbol) if _is_harmless(symbol) else _helper.demangle(symbol)


def _is_harmless(symbol: str) -> bool:
    """Says whether the name is short, and an upper bound on its demangled length is small."""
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
    """Runs the helper process, starting it on first use and again after a name has killed it."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._wasted_s = 0.0
        atexit.register(self._stop)

    def demangle(self, symbol: str) -> str | None:
        """Asks the helper. Once failed names have taken ten seconds in all, it tries no more."""
        with self._lock:
            if self._wasted_s > _MOST_WASTED_S:
                return None
            began = time.monotonic()
            try:
                text = self._ask(symbol)
            except (OSError, ValueError):
                self._stop()
                text = None
            except BaseException:
                # The helper's answer would be mistaken for the next name's.
                self._stop()
                raise
            if not text:
                self._wasted_s += time.monotonic() - began
            return text

    def _ask(self, symbol: str) -> str | None:
        # The helper has its own session, so that it survives the Ctrl-C that ends a recording.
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
    """Reads one symbol a line as JSON, and writes its demangled name, until the input ends."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # The limit is lower already.
        resource.setrlimit(resource.RLIMIT_DATA, (_HELPER_BYTES, _HELPER_BYTES))
    for line in sys.stdin.buffer:
        signal.setitimer(signal.ITIMER_PROF, _HELPER_CPU_S)
        sys.stdout.buffer.write(json.dumps(_demangle_here(json.loads(line))).encode() + b"\n")
        sys.stdout.buffer.flush()


_helper = _Helper()

if __name__ == "__main__":
    _serve()
