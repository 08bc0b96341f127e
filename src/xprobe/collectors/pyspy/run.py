"""One run of `py-spy record`, whose profile goes to a file with no name."""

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
from xprobe.collectors.sampling.tools import PATIENCE_S, end_tool, start_tool
from xprobe.target.linux import memfd_create

_THREAD = re.compile(r"thread \((0x[0-9A-F]+|\d+)\)")


class RawFrame(NamedTuple):
    name: str
    file: str
    line: int | None


RawStack = tuple[RawFrame, ...]  # innermost first


class Run:
    def __init__(self, command: list[str]) -> None:
        self.said = b""
        self.start_up_cpu_s = 0.0
        self.started_ns = self.ended_ns = host_monotonic_ns()
        self._profile = memfd_create("py-spy-profile")
        output = ["--threads", "--format=speedscope", f"--output=/proc/self/fd/{self._profile}"]
        self._tool = start_tool([*command, *output], subprocess.STDOUT, [self._profile])

    def await_sampling(self) -> bool:
        is_sampling = self._listen(until=b"Sampling process")
        self.started_ns = self.ended_ns = host_monotonic_ns()
        with suppress(OSError):
            files = Path(f"/proc/{self._tool.pid}/task").glob("*/schedstat")
            self.start_up_cpu_s = sum(int(each.read_bytes().split()[0]) for each in files) / 1e9
        return is_sampling

    def has_ended(self) -> bool:
        return self._tool.poll() is not None

    def interrupt(self) -> None:
        """It keeps no sample from then on."""
        self._tool.send_signal(signal.SIGINT)
        self.ended_ns = host_monotonic_ns()

    def finish(self) -> dict[str, list[RawStack]] | None:
        """Each thread's stacks in the order taken, by its tid or pthread_t. None if it failed."""
        # Its exit status says nothing: it can fail after writing a good profile.
        self._listen(until=None)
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
        found = re.search(rb"Errors: (\d+)", self.said)
        return int(found[1]) if found else 0

    def close(self) -> None:
        end_tool(self._tool)
        os.close(self._profile)

    def _listen(self, until: bytes | None) -> bool:
        assert self._tool.stdout
        poller, deadline = select.poll(), time.monotonic() + PATIENCE_S
        poller.register(self._tool.stdout, select.POLLIN)
        while until is None or until not in self.said:
            is_ready = poller.poll(max(deadline - time.monotonic(), 0) * 1000)
            if not is_ready or not (more := self._tool.stdout.read(1 << 16)):
                return False
            self.said += more
        return True


def _stacks(profile: dict[str, Any]) -> Iterator[tuple[str, RawStack]]:
    frames = [
        RawFrame(each["name"], each["file"] or "", each["line"] or None)
        for each in profile["shared"]["frames"]
    ]
    for thread in profile["profiles"]:
        # `--threads` makes the thread its outermost frame.
        for outermost, *rest in thread["samples"]:
            if found := _THREAD.match(frames[outermost].name):
                yield found[1], tuple(frames[each] for each in reversed(rest))
