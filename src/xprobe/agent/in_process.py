"""Lets a Python program record itself, with `record`."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from xprobe.agent.files import loader_path
from xprobe.errors import Code, XprobeError
from xprobe.target.process.process import Process

# The helper is a grandchild, so a program that waits for all its children does not wait for it.
_HELPER = """
import os, sys
if os.fork():
    os._exit(0)
print(os.getpid(), file=sys.stderr, flush=True)
from xprobe.cli import main
main()
"""


@contextmanager
def record(
    path: str | os.PathLike[str], selectors: str | Iterable[str] = ("nvtx:range", "nvtx:mark")
) -> Iterator[None]:
    """Records this process for the length of a `with` block. Warnings go to standard error.

    The capture is written by a helper process, so that it takes no time under the GIL, and is
    complete even if this process crashes.
    """
    selectors = [selectors] if isinstance(selectors, str) else list(selectors)
    if not selectors:
        raise XprobeError(Code.INVALID_USAGE, "No selector was given.", ["Leave the argument out."])
    agent = ctypes.CDLL(loader_path())
    if error := agent.xprobe_agent_listen():
        raise XprobeError(Code.INJECTION_FAILED, f"The agent cannot start: {os.strerror(error)}.")
    owner = os.getpid()
    command = [sys.executable, "-P", "-c", _HELPER, "trace", "--json", "--no-inject"]
    command += ["--no-children", f"--pid={owner}", f"--output={os.fspath(path)}"]
    with (
        ExitStack() as cleanup,
        tempfile.TemporaryFile() as result,
        subprocess.Popen(
            command + [f"--event={selector}" for selector in selectors],
            stdin=subprocess.DEVNULL,
            stdout=result,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            # Ctrl-C is for the program, which may want to go on recording.
            start_new_session=True,
        ) as starter,
    ):
        cleanup.callback(agent.xprobe_agent_dismiss)
        assert starter.stderr
        starter.wait()
        helper = _find_helper(starter.stderr)
        try:
            if any(line.startswith(b"Recording ") for line in starter.stderr):
                agent.xprobe_agent_dismiss()
                yield
        finally:
            failure = None
            # A fork of the program may leave the block too, and must not stop the recording.
            if os.getpid() == owner:
                if helper and not helper.has_exited():
                    # The helper then needs no ptrace to disarm the agent.
                    agent.xprobe_agent_listen()
                    os.kill(helper.pid, signal.SIGTERM)
                failure = _report(result, starter.stderr.read())
        if failure:
            raise failure


def _find_helper(stderr: IO[bytes]) -> Process | None:
    """Returns the helper process, which prints its pid when it starts."""
    with suppress(XprobeError):
        return next((Process(int(line)) for line in stderr if line.strip().isdigit()), None)
    return None


def _report(result: IO[bytes], stderr: bytes) -> XprobeError | None:
    """Prints the warnings in the helper's result, or returns the error if it failed."""
    from xprobe.text import decode, printable

    result.seek(0)
    try:
        document = json.load(result)
    except ValueError:
        message = f"The recording process died. {printable(decode(stderr[-500:]))}"
        return XprobeError(Code.COLLECTOR_FAILED, message.strip())
    if error := document.get("error"):
        return XprobeError(error["code"], error["message"], error["hints"], error["details"])
    for warning in document["warnings"]:
        print(f"xprobe: warning: {printable(warning['message'])}", file=sys.stderr)
    return None
