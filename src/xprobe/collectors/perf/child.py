"""`perf record`, writing to a pipe and taking commands from another."""

import fcntl
import os
import select
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from xprobe.collectors.sampling.tools import PATIENCE_S, complaint, end_tool, start_tool
from xprobe.errors import Code, XprobeError
from xprobe.target.linux import memfd_create

_PIPE_BYTES = 1 << 20
# No build ids, and so no cache; no thread that watches BPF programs, which takes a second to end.
_ALWAYS = (
    *("record", "--output=-", "--no-buildid", "--no-buildid-cache", "--no-bpf-event"),
    *("--clockid=CLOCK_MONOTONIC", "--delay=-1", "--proc-map-timeout=10000"),
    # A cycle counter's period keeps changing, so its samples would not weigh the same.
    "--event=cpu-clock",
)


class PerfChild:
    """Made with its events open and disabled. `output` gathers what it writes."""

    def __init__(self, perf: str, options: Sequence[str]) -> None:
        self.output = bytearray()
        self.has_ended = False
        with ExitStack() as own, ExitStack() as childs:
            commands, self._commands = os.pipe()
            self._answers, answers = os.pipe()
            self._errors = memfd_create("perf-errors")
            for fd in (self._commands, self._answers, self._errors):
                own.callback(os.close, fd)
                os.set_blocking(fd, False)
            childs.callback(os.close, commands)
            childs.callback(os.close, answers)
            command = [perf, *_ALWAYS, f"--control=fd:{commands},{answers}", *options]
            tool = start_tool(command, self._errors, (commands, answers))
            own.callback(end_tool, tool)
            assert tool.stdout
            self._data = tool.stdout.fileno()
            with suppress(OSError):
                fcntl.fcntl(self._data, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            childs.close()
            self.ask("ping")
            self.close = own.pop_all().close

    def tell(self, command: str) -> None:
        """Any command also makes perf pass on what its rings hold."""
        with suppress(BrokenPipeError, BlockingIOError):
            os.write(self._commands, f"{command}\n".encode())

    def ask(self, command: str) -> None:
        """Returns once perf has done it."""
        self.tell(command)
        deadline = time.monotonic() + PATIENCE_S
        while not self.read(0.1):
            if self.has_ended or time.monotonic() > deadline:
                raise self.failure()

    def await_output(self) -> bool:
        """Or its end. False if neither comes."""
        size, deadline = len(self.output), time.monotonic() + PATIENCE_S
        while len(self.output) == size and not self.has_ended:
            if time.monotonic() > deadline:
                return False
            self.read(0.1)
        return True

    def read(self, wait_s: float = 0) -> bool:
        """Whether perf has answered a command."""
        poller = select.poll()
        poller.register(self._data, select.POLLIN)
        poller.register(self._answers, select.POLLIN)
        ready = dict(poller.poll(wait_s * 1000))
        if self._data in ready:
            self.output += (data := os.read(self._data, _PIPE_BYTES))
            self.has_ended = not data
        return self._answers in ready and bool(os.read(self._answers, 4096))

    def failure(self) -> XprobeError:
        said = os.pread(self._errors, 4096, 0).replace(b"Events disabled", b"")
        return XprobeError(
            Code.COLLECTOR_FAILED,
            f"perf stopped: {complaint(said.replace(b'Events enabled', b''))}.",
            ["See `xprobe doctor --pid PID`, and whether `perf record -g -p PID` works."],
        )
