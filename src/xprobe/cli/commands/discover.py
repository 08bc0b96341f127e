"""Implements `xprobe discover`, which describes the processes under a pid."""

from contextlib import suppress
from typing import TYPE_CHECKING

import typer

from xprobe.cli import flags
from xprobe.cli.output import Output
from xprobe.errors import Code, XprobeError
from xprobe.notices import NoticeCode
from xprobe.text import printable

if TYPE_CHECKING:
    from rich.console import Console

    from xprobe.cli.results import DiscoveredProcess
    from xprobe.target.process.process import Process
    from xprobe.target.runtimes.gpus import Gpus

_COMMAND_WIDTH, _DEEPEST_INDENT = 80, 16


def discover(
    context: typer.Context,
    pid: flags.Pid = None,
    as_json: flags.Json = False,
    no_color: flags.NoColor = False,
    non_interactive: flags.NonInteractive = False,
) -> None:
    """Show the process tree under a process: commands, Python versions, CUDA use and GPUs."""
    from xprobe.cli.results import DiscoverResult
    from xprobe.events import Notice
    from xprobe.target.process.process import Process
    from xprobe.target.runtimes.gpus import read_gpus

    root, gpus = flags.running_process(context, pid, None), read_gpus()
    processes = [_describe(root, gpus)]
    for descendant in root.descendants():
        # It may have just ended.
        with suppress(XprobeError):
            processes.append(_describe(Process(descendant), gpus))
    warnings = []
    if gpus.why_unknown:
        warnings.append(
            Notice(
                code=NoticeCode.GPU_USE_UNKNOWN, message=f"GPU use is unknown: {gpus.why_unknown}."
            )
        )
    elif any(one.cuda_driver for one in processes) and not any(one.gpus for one in processes):
        message = (
            "The driver lists none of these. They may hold no GPU yet, or be in a container, "
            "where it gives the host's pids."
        )
        warnings.append(Notice(code=NoticeCode.GPU_USE_UNKNOWN, message=message))
    if any(process.cuda is None for process in processes):
        message = (
            "Some processes are another user's, so their Python and CUDA are unknown. Run as root."
        )
        warnings.append(Notice(code=Code.PERMISSION_DENIED.value, message=message))
    result = DiscoverResult(processes=processes, warnings=warnings)
    Output(as_json, no_color, non_interactive).result(
        result, lambda console: _print(console, processes), warnings
    )


def _describe(process: "Process", gpus: "Gpus") -> "DiscoveredProcess":
    from xprobe.cli.results import DiscoveredProcess
    from xprobe.target.process.identity import process_record
    from xprobe.target.runtimes.cuda import CudaUse
    from xprobe.target.runtimes.python import python_version
    from xprobe.target.runtimes.pytorch import find_pytorch

    use = version = pytorch = None
    with suppress(XprobeError):
        use, version = CudaUse(process), python_version(process)
        pytorch = find_pytorch(process)
    return DiscoveredProcess(
        **process_record(process).model_dump(exclude={"kind"}),
        python_version=version,
        pytorch_version=pytorch.version if pytorch else None,
        cuda=use.uses_cuda if use else None,
        cuda_major=use.major if use else None,
        cuda_driver=bool(use.driver) if use else None,
        gpus=None if gpus.why_unknown else gpus.by_pid.get(process.pid, []),
    )


def _print(console: "Console", processes: "list[DiscoveredProcess]") -> None:
    from xprobe.analysis.short_names import abbreviate
    from xprobe.render.terminal import plain, print_line, unbroken

    children: dict[int | None, list[DiscoveredProcess]] = {}
    for process in processes[1:]:
        children.setdefault(process.parent, []).append(process)
    stack = [(processes[0], 0)]
    while stack:
        process, depth = stack.pop()
        stack += [(child, depth + 1) for child in reversed(children.get(process.pid, []))]
        start = f"{'  ' * min(depth, _DEEPEST_INDENT)}{process.pid} "
        # The end of a command tells the workers of one program apart.
        command = printable(" ".join(process.command))
        command = abbreviate([command], min(console.width - len(start), _COMMAND_WIDTH))[command]
        facts = f"[{', '.join(_facts(process))}]"
        fits_a_line = len(start + facts) <= console.width
        print_line(
            console,
            unbroken(start, "bold"),
            unbroken(command),
            "  ",
            (unbroken if fits_a_line else plain)(facts, "dim"),
            hanging=len(start),
        )


def _facts(process: "DiscoveredProcess") -> list[str]:
    facts = [f"start time {process.start_time}"]
    if process.rank is not None:
        facts.append(f"rank {process.rank}")
    if process.python_version:
        facts.append(f"Python {process.python_version}")
    if process.pytorch_version:
        facts.append(f"PyTorch {process.pytorch_version}")
    if process.cuda:
        facts.append(f"CUDA {process.cuda_major}" if process.cuda_major else "CUDA")
    return facts + [f"GPU {gpu.index} ({gpu.name})" for gpu in process.gpus or ()]
