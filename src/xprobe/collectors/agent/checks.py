"""What `xprobe doctor` says about the agent. Nothing is loaded into the target."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from xprobe.agent.channel import find_agent
from xprobe.agent.files import archive_path, library_path
from xprobe.agent.injection import require_glibc, require_ptrace
from xprobe.collectors.agent.images import NvtxImages
from xprobe.collectors.protocol import Check
from xprobe.collectors.registry import failed_check
from xprobe.errors import XprobeError
from xprobe.target.linux import Capability, has_capability
from xprobe.target.process import Process
from xprobe.text import listing


def checks(process: Process | None) -> Iterator[Check]:
    yield _attempt("agent.library", lambda: f"{library_path()}; to link in, {archive_path().name}")
    yield _attempt("agent.injection", lambda: _injection(process)) if process else _ptrace_policy()
    if process:
        yield _attempt("target.nvtx", lambda: _nvtx(process))


def _attempt(name: str, trial: Callable[[], str]) -> Check:
    try:
        return Check(name=name, status="available", detail=trial())
    except XprobeError as error:
        return failed_check(name, error)


def _injection(process: Process) -> str:
    if find_agent(process):
        return "not needed: the agent is in the process already"
    require_glibc(process)
    require_ptrace(process)
    return "the agent can be loaded with ptrace"


def _nvtx(process: Process) -> str:
    images = NvtxImages(process)
    images.scan()
    names = [Path(each).name for each in images.labels]
    return (
        f"built into {listing(names)}" if names else "none yet; it is picked up if it loads later"
    )


def _ptrace_policy() -> Check:
    scope = 0
    with suppress(OSError):
        scope = int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text())
    name, is_privileged = "agent.injection", has_capability(Capability.SYS_PTRACE)
    if scope < 3 and (is_privileged or scope == 0):
        whose = "any process" if is_privileged else "your own processes"
        return Check(name=name, status="available", detail=f"ptrace may attach to {whose}")
    return Check(
        name=name,
        status="restricted" if scope < 3 else "unavailable",
        detail=f"kernel.yama.ptrace_scope is {scope}",
        hint="Run xprobe as root, or have the program call xprobe.agent.record.",
    )
