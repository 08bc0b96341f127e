"""Prints the summary of GPU work that `measure` shows when no selector is given."""

import shlex
from collections.abc import Sequence

from rich.console import Console

from xprobe.analysis.gpu.results import Copies, DeviceUse, Gap
from xprobe.analysis.measure.results import GpuOverview, Measurement
from xprobe.analysis.narrowing import short_selector
from xprobe.render.measurements import duration, print_figures
from xprobe.render.terminal import print_heading, print_table
from xprobe.text import shorten
from xprobe.units import format_size


def print_gpu(console: Console, gpu: GpuOverview, measurements: Sequence[Measurement]) -> None:
    """Prints the overview. `measurements` are the rows that a gap's selector must tell apart."""
    if launch := gpu.launch_latency:
        print_heading(console, "From launch to kernel start")
        pair = ["--from", launch.from_selector or "", "--to", launch.to_selector or ""]
        print_figures(console, [launch], [shlex.join(pair)])
    several_files = len({use.file for use in gpu.devices}) > 1
    _print_devices(console, gpu.devices, several_files)
    if gpu.gaps:
        _print_gaps(console, gpu.gaps, measurements, several_files)
    if gpu.copies:
        _print_copies(console, gpu.copies)


def _print_devices(console: Console, devices: Sequence[DeviceUse], several_files: bool) -> None:
    print_heading(console, "Devices, from the first kernel, copy or memset to the last")
    rows = [
        (
            use.selector,
            _device(use, several_files),
            f"{use.operations:,}",
            duration(use.busy_ns),
            duration(use.idle_ns),
            f"{use.busy_ns / (use.busy_ns + use.idle_ns or 1):.1%}",
        )
        for use in devices
    ]
    titles = ["selector", "device", "operations", "busy", "idle", "busy share"]
    print_table(console, titles, rows, text_columns=(0, 1))


def _print_gaps(
    console: Console, gaps: Sequence[Gap], measurements: Sequence[Measurement], several_files: bool
) -> None:
    print_heading(console, "Longest idle gaps")
    kinds = {row.selector: row.kind for row in measurements}
    rows = []
    for gap in gaps:
        kind = kinds.get(gap.selector, "")
        names = {row.name for row in measurements if row.kind == kind}
        selector = shlex.quote(short_selector(gap.selector or "", kind, gap.before, names))
        figures = _device(gap, several_files), duration(gap.idle_ns), str(gap.start_ns)
        rows.append((selector, *figures, shorten(gap.after, 40)))
    titles = ["ended by", "device", "idle", "at ns", "after"]
    print_table(console, titles, rows, text_columns=(0, 1, 4))


def _print_copies(console: Console, directions: Sequence[Copies]) -> None:
    print_heading(console, "Copies")
    rows = [
        (
            copies.selector,
            f"{copies.count:,}",
            _size(copies),
            duration(copies.total_ns),
            "-" if copies.bytes_per_s is None else f"{format_size(copies.bytes_per_s)}/s",
        )
        for copies in directions
    ]
    print_table(console, ["selector", "count", "size", "total", "bandwidth"], rows)


def _device(row: DeviceUse | Gap, with_file: bool) -> str:
    number = "-" if row.device is None else str(row.device)
    return f"{row.file} {number}" if with_file else number


def _size(copies: Copies) -> str:
    if copies.bytes is None:
        return "unknown"
    size = format_size(copies.bytes)
    return f"≥ {size}" if copies.unknown_size else size
