"""Checks that this host can sample the CPU, and says how to fix it if it cannot."""

import errno
import glob
import os
import shutil
from pathlib import Path

from xprobe.collectors.protocol import Check
from xprobe.collectors.registry import failed_check
from xprobe.collectors.sampling.tools import tool_version
from xprobe.errors import Code, XprobeError
from xprobe.target.linux import Capability, perf_event_open
from xprobe.target.privileges import permission_denied
from xprobe.target.process.process import Process

# This is the first perf that has the control commands `ping` and `stop`.
_OLDEST_VERSION = (5, 12)
_SOFTWARE, _CPU_CLOCK = 1, 0
_DISABLED, _EXCLUDE_KERNEL = 1, 1 << 5
_INSTALL = (
    "Install it: `apt install linux-perf` (Debian), `apt install linux-tools-generic` (Ubuntu) or "
    "`dnf install perf`. Or set XPROBE_PERF to its path."
)
KERNEL_HINT = "Run xprobe as root, or with CAP_PERFMON and CAP_SYSLOG."


def find_perf() -> str:
    """Returns the path of a perf that is new enough, or raises if there is none."""
    if chosen := os.environ.get("XPROBE_PERF"):
        candidates = [chosen]
    else:
        # Ubuntu's `perf` is a script that refuses to run without the running kernel's own package.
        candidates = [shutil.which("perf") or "", *glob.glob("/usr/lib/linux-tools/*/perf")]
    for path in filter(None, candidates):
        if (tool_version(path) or ()) >= _OLDEST_VERSION:
            return path
    message = "cpu:sample needs perf 5.12 or newer, and none was found."
    raise XprobeError(Code.COLLECTOR_UNAVAILABLE, message, [_INSTALL])


def may_sample_kernel(process: Process | None, is_overview: bool = False) -> bool:
    """Says whether kernel frames may be sampled. Raises if not even user frames may be."""
    for flags in (_DISABLED, _DISABLED | _EXCLUDE_KERNEL):
        try:
            pid = process.pid if process else 0
            os.close(perf_event_open(_SOFTWARE, _CPU_CLOCK, pid, flags=flags))
            return flags == _DISABLED
        except OSError as error:
            if process:
                process.require_alive()
            if error.errno not in (errno.EACCES, errno.EPERM):
                message = f"This kernel cannot sample the CPU: {error.strerror}."
                hint = "It needs CONFIG_PERF_EVENTS. A sandbox such as gVisor may not do."
                raise XprobeError(Code.COLLECTOR_UNAVAILABLE, message, [hint]) from None
    if is_overview:  # Name everything that the overview needs, so that one remedy is enough.
        raise permission_denied("record an overview", [Capability.BPF, Capability.PERFMON])
    raise permission_denied("sample the CPU", [Capability.PERFMON])


def highest_frequency_hz() -> int | None:
    try:
        return int(Path("/proc/sys/kernel/perf_event_max_sample_rate").read_text())
    except (OSError, ValueError):
        return None


def check(process: Process | None) -> Check:
    """Returns the line of `xprobe doctor` about perf."""
    try:
        path, with_kernel = find_perf(), may_sample_kernel(process)
    except XprobeError as error:
        return failed_check("perf", error)
    if with_kernel:
        return Check(name="perf", status="available", detail=f"{path} records cpu:sample.")
    detail = f"{path} records cpu:sample, but not the time spent in the kernel."
    return Check(name="perf", status="restricted", detail=detail, hint=KERNEL_HINT)
