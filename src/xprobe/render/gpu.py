"""Prints where the time of GPUs went, and the rest of the summary that `measure` shows."""

import shlex
from collections.abc import Sequence

from rich.console import Console

from xprobe.analysis.gpu.results import Copies, DeviceUse, Gap
from xprobe.analysis.measure.results import GpuOverview, Measurement, MeasureResult
from xprobe.analysis.narrowing import short_selector
from xprobe.analysis.short_names import short_kernel_names
from xprobe.render.measurements import duration, print_figures
from xprobe.render.steps import (
    PART_TITLES,
    part_cells,
    print_bottleneck,
    print_idle_causes,
    print_steps,
)
from xprobe.render.terminal import TABLE_WIDTH, print_heading, print_rest, print_table
from xprobe.units import format_size

_MOST_DEVICES = 16
_LEAST_NAME_WIDTH, _NAME_WIDTH = 16, 40


def print_gpu(console: Console, result: MeasureResult) -> None:
    """Prints all that the result of `measure` says of GPUs, if anything."""
    if gpu := result.gpu:
        if launch := gpu.launch_latency:
            print_heading(console, "From launch to kernel start")
            pair = ["--from", launch.from_selector or "", "--to", launch.to_selector or ""]
            print_figures(console, [launch], [shlex.join(pair)])
        if gpu.gaps:
            _print_gaps(console, gpu, result.measurements)
        if gpu.copies:
            _print_copies(console, gpu.copies)
    print_gpu_time(console, result)


def print_gpu_time(console: Console, result: MeasureResult, is_first: bool = False) -> None:
    """Prints the verdict, the parts of the steps and the devices, and the causes of idle time."""
    if bottleneck := result.bottleneck:
        if not is_first:
            console.print()
        print_bottleneck(console, bottleneck)
        if bottleneck.steps:
            print_steps(console, result.steps or ())
    if result.gpu and result.gpu.devices:
        _print_devices(console, result.gpu.devices)
    if bottleneck:
        print_idle_causes(console, bottleneck)


def _print_devices(console: Console, devices: Sequence[DeviceUse]) -> None:
    """Prints the devices. Of many, it prints those that compute for the least and the most."""
    heading = "Devices, from the first kernel, copy or memset to the last"
    shown = list(devices)
    if len(devices) > _MOST_DEVICES:
        heading += ": those with the least and the most compute"
        shown.sort(key=lambda use: use.compute_ns / (use.busy_ns + use.idle_ns or 1))
        del shown[_MOST_DEVICES // 4 : -_MOST_DEVICES // 4]
    print_heading(console, heading)
    keys = _keys(devices)
    is_narrow = console.width < TABLE_WIDTH or "file" in keys
    rows = [
        [
            *_identity(use, keys),
            f"{use.operations:,}",
            f"{use.busy_ns / (use.busy_ns + use.idle_ns or 1):.1%}",
            *part_cells(use, is_narrow),
        ]
        for use in shown
    ]
    titles = [*keys, "count" if is_narrow else "operations", "busy", *PART_TITLES]
    print_table(console, titles, rows, text_columns=(*range(len(keys)), len(titles) - 1))
    print_rest(console, len(devices) - len(shown))


def _print_gaps(console: Console, gpu: GpuOverview, measurements: Sequence[Measurement]) -> None:
    print_heading(console, "Longest idle gaps")
    kinds = {row.selector: row.kind for row in measurements}
    # Where there is one device, no column is spent on it.
    keys = _keys(gpu.devices) if len(gpu.devices) > 1 else []
    rows = []
    for gap in gpu.gaps:
        kind = kinds.get(gap.selector, "")
        names = {row.name for row in measurements if row.kind == kind}
        selector = shlex.quote(short_selector(gap.selector or "", kind, gap.before, names))
        rows.append([selector, *_identity(gap, keys), duration(gap.idle_ns), str(gap.start_ns)])
    titles = ["ended by", *keys, "idle", "at ns"]
    room = min(console.width, TABLE_WIDTH) - sum(
        max(map(len, column)) + 2 for column in zip(titles, *rows, strict=True)
    )
    if room >= _LEAST_NAME_WIDTH:
        short = short_kernel_names((gap.after for gap in gpu.gaps), min(room, _NAME_WIDTH))
        titles.append("after")
        for row, gap in zip(rows, gpu.gaps, strict=True):
            row.append(short[gap.after])
    text_columns = [index for index, title in enumerate(titles) if title not in ("idle", "at ns")]
    print_table(console, titles, rows, text_columns, whole_columns=(0,))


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


def _keys(devices: Sequence[DeviceUse]) -> list[str]:
    """Returns the titles of the columns that tell some devices apart."""
    keys = ["rank", "device"] if any(use.rank is not None for use in devices) else ["device"]
    are_distinct = len({(use.rank, use.device) for use in devices}) == len(devices)
    return keys if are_distinct else ["file", *keys]


def _identity(row: DeviceUse | Gap, keys: Sequence[str]) -> list[str]:
    values = (getattr(row, key) for key in keys)
    return ["-" if value is None else str(value) for value in values]


def _size(copies: Copies) -> str:
    if copies.bytes is None:
        return "unknown"
    size = format_size(copies.bytes)
    return f"≥ {size}" if copies.unknown_size else size
