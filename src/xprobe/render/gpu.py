"""The GPU part of a first look."""

import shlex
from collections.abc import Sequence

from rich.console import Console

from xprobe.analysis.measure.results import GpuOverview, Measurement
from xprobe.analysis.narrowing import short_selector
from xprobe.render.measurements import duration, print_figures
from xprobe.render.terminal import print_heading, print_table
from xprobe.text import shorten
from xprobe.units import format_size


def print_gpu(console: Console, gpu: GpuOverview, measurements: Sequence[Measurement]) -> None:
    if launch := gpu.launch_latency:
        print_heading(console, "From launch to kernel start")
        pair = ["--from", launch.from_selector or "", "--to", launch.to_selector or ""]
        print_figures(console, [launch], [shlex.join(pair)])
    several_files = len({each.file for each in gpu.devices}) > 1

    def place(file: str, device: int | None) -> str:
        return f"{file} " * several_files + ("-" if device is None else str(device))

    print_heading(console, "Devices, from the first kernel, copy or memset to the last")
    rows = [
        (
            each.selector,
            place(each.file, each.device),
            f"{each.operations:,}",
            duration(each.busy_ns),
            duration(each.idle_ns),
            f"{each.busy_ns / (each.busy_ns + each.idle_ns or 1):.1%}",
        )
        for each in gpu.devices
    ]
    print_table(
        console, ["selector", "device", "operations", "busy", "idle", "busy share"], rows, (0, 1)
    )
    if gpu.gaps:
        print_heading(console, "Longest idle gaps")
        kinds = {each.selector: each.kind for each in measurements}
        gaps = []
        for gap in gpu.gaps:
            kind = kinds.get(gap.selector, "")
            names = {each.name for each in measurements if each.kind == kind}
            selector = shlex.quote(short_selector(gap.selector or "", kind, gap.before, names))
            figures = place(gap.file, gap.device), duration(gap.idle_ns), str(gap.start_ns)
            gaps.append((selector, *figures, shorten(gap.after, 40)))
        print_table(console, ["ended by", "device", "idle", "at ns", "after"], gaps, (0, 1, 4))
    if gpu.copies:
        print_heading(console, "Copies")
        copies = [
            (
                each.selector,
                f"{each.count:,}",
                "unknown"
                if each.bytes is None
                else "≥ " * bool(each.unknown_size) + format_size(each.bytes),
                duration(each.total_ns),
                "-" if each.bytes_per_s is None else f"{format_size(each.bytes_per_s)}/s",
            )
            for each in gpu.copies
        ]
        print_table(console, ["selector", "count", "size", "total", "bandwidth"], copies)
