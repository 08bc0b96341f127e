"""Runs a sampler's program so that it cannot outlive xprobe, and keeps no files of its own."""

import os
import re
import signal
import subprocess
from collections.abc import Sequence

from xprobe.target.linux import syscall
from xprobe.text import decode, shorten

Tool = subprocess.Popen[bytes]

# The longest that a tool may take to start or to end.
PATIENCE_S = 30.0

_SET_PARENT_DEATH_SIGNAL = 1


def start_tool(command: Sequence[str], stderr: int, pass_fds: Sequence[int] = ()) -> Tool:
    """The kernel kills it when the calling thread ends. Ctrl-C does not reach it."""
    parent = os.getpid()

    def die_with_parent() -> None:
        syscall("prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)

    return subprocess.Popen(
        command,
        bufsize=0,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=stderr,
        pass_fds=pass_fds,
        env=_environment(),
        start_new_session=True,
        preexec_fn=die_with_parent,
    )


def end_tool(tool: Tool) -> None:
    tool.kill()
    tool.wait()
    if tool.stdout:
        tool.stdout.close()


def tool_version(path: str) -> tuple[int, ...] | None:
    """None if it does not run."""
    try:
        said = subprocess.run(
            [path, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=_environment(),
            timeout=PATIENCE_S,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.search(rb"\d+(\.\d+)+", said)
    return tuple(map(int, found[0].split(b"."))) if found else None


def complaint(said: bytes) -> str:
    """A tool's error output, on one line."""
    text = " ".join(decode(said).partition("Stack backtrace")[0].split()).removeprefix("Error: ")
    return shorten(text.rstrip("."), 300) or "it gave no reason"


def _environment() -> dict[str, str]:
    """With no home, perf reads no settings of the user's and has nowhere to put its cache."""
    kept = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    return kept | {"LC_ALL": "C", "PERF_CONFIG": os.devnull, "PERF_BUILDID_DIR": os.devnull}
