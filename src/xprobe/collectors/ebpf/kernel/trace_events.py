"""Defines uprobes in tracefs, and sees to it that none is left there, however xprobe ends.

A definition puts no breakpoint anywhere until a perf event is opened on it. But unlike a
descriptor it outlives its maker, and keeps the probed file in use.
"""

import fcntl
import os
import re
import secrets
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from xprobe.collectors.ebpf.kernel.bpf import Uprobe
from xprobe.collectors.ebpf.layout import XP
from xprobe.collectors.ebpf.probes.tracepoints import OWN_GROUP_PREFIX, writable_tracefs

# It reads the names of events until xprobe is gone, and then deletes them. An event is busy until
# the kernel has closed xprobe's descriptors.
_JANITOR = """
while read -r name; do names="$names $name"; done
for name in $names; do
    tries=0
    until echo "-:$name" || [ $((tries += 1)) -ge 300 ]; do sleep 0.1; done
done
"""


class TraceEvents:
    """The trace events of one recording. Raises OSError or XprobeError if it cannot make any."""

    def __init__(self) -> None:
        self._group = OWN_GROUP_PREFIX + secrets.token_hex(6)
        self._names: list[str] = []
        self._janitor: subprocess.Popen[bytes] | None = None
        with ExitStack() as opened:
            self._root = opened.enter_context(writable_tracefs())
            # Truncating this file would delete the uprobes of every other tool.
            self._file = os.open(self._root / "uprobe_events", os.O_WRONLY | os.O_APPEND)
            opened.callback(os.close, self._file)
            self._sweep()
            fcntl.flock(self._file, fcntl.LOCK_SH)
            self._opened = opened.pop_all()

    def define(self, probes: Sequence[tuple[int, Uprobe]], returns: bool) -> int:
        """Makes one event of probes, each with its file's descriptor, and returns its id."""
        name = f"{self._group}/e{len(self._names)}"
        self._names.append(name)
        self._tell_janitor(name)
        for file, probe in probes:
            place = f"/proc/self/fd/{file}:{probe.offset:#x}"
            if probe.semaphore_offset:
                place += f"({probe.semaphore_offset:#x})"
            site = XP.SITE_MARK << 32 | probe.cookie
            line = f"{'r' if returns else 'p'}:{name} {place} site=\\{site:#x}\n"
            os.write(self._file, line.encode())
        return int((self._root / "events" / name / "id").read_text())

    def close(self) -> None:
        """Deletes the events. Every perf event on them must have been closed."""
        is_clean = all([self._delete(name) for name in self._names])  # noqa: C419
        if janitor := self._janitor:
            assert janitor.stdin
            if is_clean:
                janitor.kill()
                janitor.wait()
            janitor.stdin.close()
        self._opened.close()

    def _delete(self, name: str) -> bool:
        """Returns whether the event is gone."""
        try:
            os.write(self._file, f"-:{name}\n".encode())
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return True

    def _sweep(self) -> None:
        """Deletes what a recording left whose janitor was killed with it.

        Each recording holds a shared lock, so this runs only while there is no other.
        """
        with suppress(OSError):
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            defined = (self._root / "uprobe_events").read_text(errors="replace")
            for name in set(re.findall(rf"(?m)^.:({OWN_GROUP_PREFIX}[0-9a-f]{{12}}/\w+)", defined)):
                self._delete(name)

    def _tell_janitor(self, name: str) -> None:
        # Where there is no shell, the next recording's sweep has to do.
        with suppress(OSError):
            self._janitor = self._janitor or subprocess.Popen(
                ["/bin/sh", "-c", _JANITOR, "xprobe-janitor"],
                stdin=subprocess.PIPE,
                stdout=self._file,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                cwd="/",
                env={"PATH": os.defpath},
                start_new_session=True,
            )
            assert self._janitor.stdin
            self._janitor.stdin.write(f"{name}\n".encode())
