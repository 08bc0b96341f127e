"""The first look at GPU work: how busy each device was, its longest gaps, and copy bandwidth."""

from collections.abc import Sequence
from typing import Any

from xprobe.analysis.measure.results import Copies, DeviceUse, Gap, GpuOverview
from xprobe.analysis.narrowing import selector_for
from xprobe.analysis.shapes import Shape
from xprobe.capture.statements import Statements
from xprobe.capture.store import Capture

statement = Statements(__file__)

LAUNCH = "cuda:api:*:entry", "cuda:kernel_start"
_GAPS = 5


def gpu_overview(capture: Capture, shapes: Sequence[Shape]) -> GpuOverview:
    """From spans that were paired with their lines. The launch latency is the caller's to add."""
    database, sources = capture.database, capture.sources
    database.execute(statement("gpu_work"))

    def rows(name: str, **fragments: object) -> list[Any]:
        return database.execute(statement(name, **fragments)).fetchall()

    devices = [
        DeviceUse(
            file=sources[source].label,
            device=device,
            operations=operations,
            busy_ns=busy_ns,
            idle_ns=window_ns - busy_ns,
            selector="cuda:kernel" + ("" if device is None or device < 0 else f":device={device}"),
        )
        for source, device, operations, window_ns, busy_ns in rows("gpu_devices")
    ]
    gaps = [
        Gap(
            file=sources[source].label,
            device=device,
            start_ns=start_ns,
            idle_ns=idle_ns,
            after=shapes[after].name,
            before=shapes[before].name,
            selector=selector_for(shapes[before].kind, shapes[before].name),
        )
        for source, device, start_ns, idle_ns, after, before in rows("gpu_gaps", most=_GAPS)
    ]
    copies = [
        Copies(
            direction=direction,
            count=count,
            unknown_size=unknown,
            bytes=size,
            total_ns=total_ns,
            bytes_per_s=size * 1e9 / sized_ns if sized_ns else None,
            selector="cuda:memcpy" + (f":direction={direction}" if direction else ""),
        )
        for direction, count, unknown, size, total_ns, sized_ns in rows("gpu_copies")
    ]
    return GpuOverview(launch_latency=None, devices=devices, gaps=gaps, copies=copies)
