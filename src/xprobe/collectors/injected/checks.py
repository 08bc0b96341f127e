"""What `xprobe doctor` says about the agent. Nothing is loaded into the target."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from xprobe.agent.cupti import probe
from xprobe.agent.files import archive_path, library_path
from xprobe.agent.injection import require_glibc, require_ptrace
from xprobe.agent.presence import find_listener, has_agent
from xprobe.collectors.injected import python_catalog
from xprobe.collectors.injected.images import NvtxImages
from xprobe.collectors.protocol import Check
from xprobe.collectors.registry import attempted_check, failed_check
from xprobe.errors import XprobeError
from xprobe.target.linux import Capability, has_capability
from xprobe.target.process.process import Process
from xprobe.target.runtimes.cuda import CudaUse
from xprobe.target.runtimes.gpus import read_gpus
from xprobe.target.runtimes.python import find_interpreter
from xprobe.text import listing, valid_unicode


def checks(process: Process | None) -> Iterator[Check]:
    yield attempted_check(
        "agent.library", lambda: f"{library_path()}; to link in, {archive_path().name}"
    )
    yield (
        attempted_check("agent.injection", lambda: _injection(process))
        if process
        else _ptrace_policy()
    )
    if process:
        yield attempted_check("target.nvtx", lambda: _nvtx(process))
        with suppress(XprobeError):
            if find_interpreter(process):
                yield attempted_check("target.python", lambda: python_catalog.describe(process))
    yield from _gpus()
    yield from _cuptis(process)


def _gpus() -> Iterator[Check]:
    gpus = read_gpus()
    hint = "Only CUDA selectors need it. Check nvidia-smi; give a container --gpus."
    for name, detail in (
        ("cuda.driver", gpus.driver),
        ("cuda.gpus", listing([each.name for each in gpus.devices], 8)),
    ):
        if detail:
            yield Check(name=name, status="available", detail=detail)
        else:
            yield Check(
                name=name, status="unavailable", detail=gpus.why_unknown or "none", hint=hint
            )


def _cuptis(process: Process | None) -> Iterator[Check]:
    try:
        use = CudaUse(process)
    except XprobeError as error:
        yield failed_check("cuda.cupti", error)
        return
    paths = use.cupti_candidates()
    for path in paths:
        yield attempted_check("cuda.cupti", partial(_cupti, path, process, use.driver))
    if not paths:
        hint = "Install NVIDIA's CUPTI wheel or toolkit for the program, or set XPROBE_CUPTI_PATH."
        yield Check(
            name="cuda.cupti", status="unavailable", detail="no libcupti was found", hint=hint
        )


def _cupti(path: str, process: Process | None, driver: str | None) -> str:
    return f"{valid_unicode(path)}: {probe(path, process, driver)}"


def _injection(process: Process) -> str:
    if find_listener(process):
        return "not needed: the agent is in the process already"
    require_glibc(process)
    require_ptrace(process)
    if has_agent(process):
        return "the agent is in the process already, and can be woken with ptrace"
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
