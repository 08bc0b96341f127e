"""Runs `py-spy record` once, and reads the profile that it writes to an in-memory file."""

import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json

from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.sampling.tools import TOOL_TIMEOUT_S, end_tool, start_tool
from xprobe.target.linux import memfd_create

_THREAD = re.compile(r"thread \((0x[0-9A-F]+|\d+)\)")


class RawFrame(NamedTuple):
    """Holds a frame as py-spy gives it."""

    name: str
    file: str
    line: int | None


# The innermost frame comes first.
RawStack = tuple[RawFrame, ...]


class Run:
    """Controls one py-spy process. What it prints gathers in `output`."""

    def __init__(self, command: list[str]) -> None:
        self.output = b""
        self.start_up_cpu_s = 0.0
        self.started_ns = self.ended_ns = host_monotonic_ns()
        self._profile = memfd_create("py-spy-profile")
        options = ["--threads", "--format=speedscope", f"--output=/proc/self/fd/{self._profile}"]
        self._tool = start_tool([*command, *options], subprocess.STDOUT, [self._profile])

    def await_sampling(self) -> bool:
        """Waits until py-spy has begun to sample. Returns False if it fails or takes too long."""
        is_sampling = self._read_output(until=b"Sampling process")
        self.started_ns = self.ended_ns = host_monotonic_ns()
        with suppress(OSError):
            files = Path(f"/proc/{self._tool.pid}/task").glob("*/schedstat")
            self.start_up_cpu_s = sum(int(file.read_bytes().split()[0]) for file in files) / 1e9
        return is_sampling

    def has_ended(self) -> bool:
        return self._tool.poll() is not None

    def interrupt(self) -> None:
        """Makes py-spy stop sampling at once, and write its profile."""
        self._tool.send_signal(signal.SIGINT)
        self.ended_ns = host_monotonic_ns()

    def finish(self) -> dict[str, list[RawStack]] | None:
        """Waits for py-spy to end, and returns each thread's stacks in the order taken.

        The key is the thread's tid or pthread_t. The result is None if py-spy wrote no profile.
        """
        # The exit status is no guide: py-spy can fail after writing a good profile.
        self._read_output(until=None)
        try:
            profile = from_json(os.pread(self._profile, os.fstat(self._profile).st_size, 0))
        except ValueError:
            return None
        threads: dict[str, list[RawStack]] = {}
        for thread, stack in _stacks(profile):
            threads.setdefault(thread, []).append(stack)
        return threads

    @property
    def failed_samples(self) -> int:
        found = re.search(rb"Errors: (\d+)", self.output)
        return int(found[1]) if found else 0

    def close(self) -> None:
        end_tool(self._tool)
        os.close(self._profile)

    def _read_output(self, until: bytes | None) -> bool:
        """Reads py-spy's output until it holds `until`. Returns False at its end or a timeout."""
        assert self._tool.stdout
        poller, deadline = select.poll(), time.monotonic() + TOOL_TIMEOUT_S
        poller.register(self._tool.stdout, select.POLLIN)
        while until is None or until not in self.output:
            is_ready = poller.poll(max(deadline - time.monotonic(), 0) * 1000)
            if not is_ready or not (more := self._tool.stdout.read(1 << 16)):
                return False
            self.output += more
        return True


def _stacks(profile: dict[str, Any]) -> Iterator[tuple[str, RawStack]]:
    """Yields the thread and the stack of each sample in a speedscope profile."""
    frames = [
        RawFrame(frame["name"], frame["file"] or "", frame["line"] or None)
        for frame in profile["shared"]["frames"]
    ]
    for thread in profile["profiles"]:
        # `--threads` makes the thread its outermost frame.
        for outermost, *rest in thread["samples"]:
            if found := _THREAD.match(frames[outermost].name):
                yield found[1], tuple(frames[index] for index in reversed(rest))
