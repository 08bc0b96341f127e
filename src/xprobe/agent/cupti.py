"""Chooses the CUPTI library that a process is to use, and words CUPTI's failures.

Each candidate is first tried in a helper process, where a crash does no harm.
"""

import os
import re
import signal
import subprocess
from contextlib import suppress
from functools import cache

from xprobe.agent import cupti_trial
from xprobe.agent.layout import XP
from xprobe.errors import Code, XprobeError
from xprobe.target.helper_programs import helper_command, helper_environment
from xprobe.target.linux import read_status
from xprobe.target.process.process import Process
from xprobe.target.runtimes.cuda import MAJORS, CudaUse
from xprobe.text import valid_unicode

_TRIAL_TIMEOUT_S = 10
_RESULTS = {
    14: "it does not suit this driver or GPU",
    15: "it found no working CUDA driver",
    28: "this platform does not support it",
    29: "this GPU does not support it",
    30: "not every pair of GPUs has peer access",
    31: "MPS is in use",
    33: "virtual GPUs are not supported",
    35: "the driver restricts profiling to administrators",
    41: "confidential computing is on",
    999: "it found no working CUDA driver, or failed inside",
}
_AGENT_ERRORS = {
    XP.CUPTI_UNLOADABLE: "the process cannot load it",
    XP.CUPTI_INHERITED: "the process was forked from one that had started it, and it would hang",
    XP.CUPTI_NO_THREAD: "the process cannot start a thread to flush it",
}
API_STILL_WORKS = "cuda:api selectors work without CUPTI, by uprobes."


def explain(result: int) -> str:
    """Describes a CUPTI result code, or one of the agent's own."""
    if result in _AGENT_ERRORS:
        return _AGENT_ERRORS[result]
    if result in _RESULTS:
        return f"error {result} ({_RESULTS[result]})"
    return f"error {result}"


def unavailable(reason: str, *hints: str) -> XprobeError:
    return XprobeError(
        Code.CUPTI_NOT_AVAILABLE,
        f"CUPTI is not available: {valid_unicode(reason)}.",
        [*hints, API_STILL_WORKS],
    )


def no_driver() -> XprobeError:
    return unavailable(
        "there is no CUDA driver (libcuda.so.1)",
        "Run on a host with an NVIDIA GPU and its driver; give a container --gpus.",
    )


def faulty_release(which: str) -> XprobeError:
    """Returns the error for the one CUPTI release that is known to harm its process."""
    return unavailable(
        f"{which} is the first release of 13.0, which can crash or hang a program that it records",
        "Give the program CUPTI 13.0 Update 1 or later, and restart it: pip install --no-deps "
        "'nvidia-cuda-cupti>=13.0.85,<13.1'. pip may warn that PyTorch pins the older one.",
    )


def in_use(who: str) -> XprobeError:
    hint = (
        "Run the program without that tool. torch.profiler keeps CUPTI even after it has stopped, "
        "unless TEARDOWN_CUPTI=1 is set."
    )
    return XprobeError(
        Code.CUPTI_IN_USE,
        f"CUPTI takes one tool at a time, and {valid_unicode(who)} has it.",
        [hint, API_STILL_WORKS],
    )


def failure(result: int) -> XprobeError:
    """Returns the error for a result that the agent reported on starting CUPTI."""
    if result == XP.CUPTI_IN_USE:
        return in_use("another")
    if result == XP.CUPTI_SET_UP_BY_OTHER:
        return in_use("another, which has changed its settings,")
    if result == XP.CUPTI_FAULTY:
        return faulty_release("the process's CUPTI")
    return unavailable(
        f"it did not start in the process: {explain(result)}", "See `xprobe doctor --pid PID`."
    )


def choose_cupti(process: Process) -> str:
    """Returns the path of the best CUPTI that works for the process. Raises if none does."""
    use = CudaUse(process)
    named = re.search(r"\.so\.(\d{1,2})\b", use.cupti or "")
    major = int(named[1]) if named else use.major
    if major and major not in MAJORS:
        message = f"Process {process.pid} uses CUDA {major}; xprobe knows CUPTI for 12 and 13."
        raise XprobeError(Code.UNSUPPORTED_CUDA_VERSION, message, [API_STILL_WORKS])
    if not use.cupti and not use.could_load_driver():
        raise no_driver()
    faults = []
    for path in use.cupti_candidates():
        try:
            probe(path, process, use.driver)
        except XprobeError as fault:
            faults.append(fault)
        else:
            return path
    if faults:
        raise faults[0]
    wheel = "nvidia-cuda-cupti-cu12" if major == 12 else "nvidia-cuda-cupti"
    library = f"libcupti for CUDA {major}" if major else "libcupti"
    raise unavailable(
        f"no {library} is among the process's libraries, wheels or toolkit",
        f"Install the wheel {wheel} beside its CUDA runtime, or set XPROBE_CUPTI_PATH to the "
        "library as the process sees it.",
    )


def probe(path: str, process: Process | None = None, driver: str | None = None) -> str:
    """Tries a CUPTI in a helper process, and returns a description of it. Raises if it fails.

    Some releases crash at their first call where there is no driver.
    """
    if not os.path.basename(path).startswith("libcupti"):
        raise unavailable(f"the agent loads only files whose names start with libcupti, not {path}")
    uid, gid = os.getuid(), os.getgid()
    if process:
        status = read_status(f"/proc/{process.pid}/status")
        uid, gid = (int(status[key].split()[1]) for key in ("Uid", "Gid"))
        # A container's code must not run outside it.
        if not _shares_our_files(process) or os.getuid() not in (0, uid):
            if not driver:
                raise unavailable(
                    "the process has not loaded the CUDA driver", "Attach once it has."
                )
            return "not tried, as it is another container's or user's"
    return _run_trial(path, driver or "", uid, gid)


def _shares_our_files(process: Process) -> bool:
    """Says whether the process has xprobe's mount namespace and root."""
    with suppress(OSError):
        return os.path.samefile(
            f"/proc/{process.pid}/ns/mnt", "/proc/self/ns/mnt"
        ) and os.path.samefile(process.root, "/")
    return False


@cache
def _run_trial(path: str, driver: str, uid: int, gid: int) -> str:
    # If the process has loaded the driver, only it can show whether CUPTI is free to subscribe to.
    arguments = [path, driver, str(uid), str(gid), "" if driver else "subscribe"]
    try:
        done = subprocess.run(
            [*helper_command(cupti_trial.__name__), *arguments],
            env=helper_environment({}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TRIAL_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise unavailable(f"{path} hangs when it is tried") from None
    hint = "Check the driver with nvidia-smi, and that this CUPTI is not newer than it."
    if done.returncode < 0:
        raise unavailable(
            f"{path} crashes when it is tried ({signal.strsignal(-done.returncode)})", hint
        )
    if not (found := re.search(r"^(\d+) (\d+)$", done.stdout, re.MULTILINE)):
        raise unavailable(f"{path} does not load: {done.stderr.strip()[-300:]}")
    result, version = int(found[1]), int(found[2])
    if version == XP.CUPTI_FAULTY_VERSION:
        raise faulty_release(path)
    if result:
        raise unavailable(f"{path} gives {explain(result)}", hint)
    return f"API version {version}"
