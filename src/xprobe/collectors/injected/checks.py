"""Gives the lines of `xprobe doctor` about the agent itself. Nothing is loaded into the target."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from xprobe.agent.detection import find_listener, has_agent
from xprobe.agent.files import archive_path, library_path
from xprobe.agent.injection import require_glibc, require_ptrace
from xprobe.collectors.protocol import Check
from xprobe.collectors.registry import attempted_check
from xprobe.target.linux import Capability, has_capability
from xprobe.target.process.process import Process

# At this value of kernel.yama.ptrace_scope, not even root may attach.
_NO_PTRACE = 3


def agent_checks(process: Process | None) -> Iterator[Check]:
    """Checks that the agent is installed, and could be loaded into the process or into any."""
    yield attempted_check(
        "agent.library", lambda: f"{library_path()}; to link in, {archive_path().name}"
    )
    if process:
        yield attempted_check("agent.injection", lambda: _describe_injection(process))
    else:
        yield _check_ptrace_policy()


def _describe_injection(process: Process) -> str:
    """Says how the agent would be reached in the process, or raises why it cannot be."""
    if find_listener(process):
        return "not needed: the agent is in the process already"
    require_glibc(process)
    require_ptrace(process)
    if has_agent(process):
        return "the agent is in the process already, and can be woken with ptrace"
    return "the agent can be loaded with ptrace"


def _check_ptrace_policy() -> Check:
    scope = 0
    with suppress(OSError):
        scope = int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text())
    name, is_privileged = "agent.injection", has_capability(Capability.SYS_PTRACE)
    if scope < _NO_PTRACE and (is_privileged or scope == 0):
        whose = "any process" if is_privileged else "your own processes"
        return Check(name=name, status="available", detail=f"ptrace may attach to {whose}")
    return Check(
        name=name,
        status="restricted" if scope < _NO_PTRACE else "unavailable",
        detail=f"kernel.yama.ptrace_scope is {scope}",
        hint="Run xprobe as root, or have the program call xprobe.agent.record.",
    )
