"""Summarises a capture's GPU work: each device's use, its longest gaps, and copy bandwidth."""

from xprobe.analysis.gpu.results import Copies, DeviceUse, Gap
from xprobe.analysis.groups import EventGroups
from xprobe.analysis.narrowing import selector_for
from xprobe.analysis.pairing.pairs import Pairs
from xprobe.analysis.relations import Relation, new_table
from xprobe.capture.database import Statements
from xprobe.capture.store import Capture

statement = Statements(__file__)

# The `--from` and `--to` of the launch latency.
LAUNCH = "cuda:api:*:entry", "cuda:kernel_start"
_MOST_GAPS = 5


def summarise_gpu(
    groups: EventGroups, spans: Pairs
) -> tuple[list[DeviceUse], list[Gap], list[Copies]]:
    """Summarises the GPU work among some spans."""
    database = groups.capture.database
    work = new_table(database, "gpu_work", statement("work", pairs=spans, groups=groups.table))
    devices, gaps = _devices(groups.capture, work), _gaps(groups, work)
    work.release(database)
    return devices, gaps, _copies(groups.capture, spans)


def _devices(capture: Capture, work: Relation) -> list[DeviceUse]:
    rows = capture.database.execute(statement("devices", work=work)).fetchall()
    return [
        DeviceUse(
            file=capture.sources[source].label,
            device=device,
            operations=operations,
            busy_ns=busy_ns,
            idle_ns=extent_ns - busy_ns,
            selector="cuda:kernel" + ("" if device is None or device < 0 else f":device={device}"),
        )
        for source, device, operations, extent_ns, busy_ns in rows
    ]


def _gaps(groups: EventGroups, work: Relation) -> list[Gap]:
    capture = groups.capture
    rows = capture.database.execute(statement("gaps", work=work, most=_MOST_GAPS)).fetchall()
    return [
        Gap(
            file=capture.sources[source].label,
            device=device,
            start_ns=start_ns,
            idle_ns=idle_ns,
            after=groups.all[after].name,
            before=groups.all[before].name,
            selector=selector_for(groups.all[before].kind, groups.all[before].name),
        )
        for source, device, start_ns, idle_ns, after, before in rows
    ]


def _copies(capture: Capture, spans: Pairs) -> list[Copies]:
    rows = capture.database.execute(statement("copies", pairs=spans)).fetchall()
    return [
        Copies(
            direction=direction,
            count=count,
            unknown_size=unknown,
            bytes=size,
            total_ns=total_ns,
            bytes_per_s=size * 1e9 / sized_ns if sized_ns else None,
            selector="cuda:memcpy" + (f":direction={direction}" if direction else ""),
        )
        for direction, count, unknown, size, total_ns, sized_ns in rows
    ]
