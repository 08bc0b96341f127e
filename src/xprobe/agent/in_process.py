"""`record`: a program records itself."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from xprobe.agent.files import library_path
from xprobe.errors import Code, XprobeError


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
    _load_agent()
    owner = os.getpid()
    command = [sys.executable, "-P", "-m", "xprobe", "trace", "--json", "--no-inject"]
    command += [f"--pid={owner}", f"--output={os.fspath(path)}"]
    with tempfile.TemporaryFile() as result:
        helper = subprocess.Popen(
            command + [f"--event={each}" for each in selectors],
            stdin=subprocess.DEVNULL,
            stdout=result,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            # Ctrl-C is for the program, which may want to go on recording.
            start_new_session=True,
        )
        assert helper.stderr
        try:
            if any(line.startswith(b"Recording ") for line in helper.stderr):
                yield
        finally:
            if os.getpid() == owner:
                helper.send_signal(signal.SIGTERM)
                said = helper.communicate()[1]
        if os.getpid() == owner:
            _report(result, said)


def _load_agent() -> None:
    from xprobe.agent.channel import find_agent
    from xprobe.target.process import Process

    if find_agent(Process(os.getpid())):
        return
    if error := ctypes.CDLL(str(library_path())).xprobe_agent_start():
        raise XprobeError(Code.INJECTION_FAILED, f"The agent cannot start: {os.strerror(error)}.")


def _report(result: IO[bytes], said: bytes) -> None:
    from xprobe.text import decode, printable

    result.seek(0)
    try:
        document = json.load(result)
    except ValueError:
        message = f"The recording process died. {printable(decode(said[-500:]))}"
        raise XprobeError(Code.COLLECTOR_FAILED, message.strip()) from None
    if error := document.get("error"):
        raise XprobeError(error["code"], error["message"], error["hints"], error["details"])
    for warning in document["warnings"]:
        print(f"xprobe: warning: {printable(warning['message'])}", file=sys.stderr)
