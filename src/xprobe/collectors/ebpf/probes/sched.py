"""Resolves `sched:` selectors."""

from collections.abc import Sequence

from xprobe.collectors.bpf.layout import XP, xp
from xprobe.collectors.ebpf.probes.points import PayloadField, ProbePoint
from xprobe.events import Probe
from xprobe.selectors import Selector

_field = PayloadField.of
_OFF_CPU: dict[str, object] = {
    "asleep": _field(xp.off_cpu.was_asleep, XP.HOLE_BOOLEAN),
    "woken_by": _field(xp.off_cpu.woken_by, XP.HOLE_CHARS, XP.NO_CAUSE),
    "waker": _field(xp.off_cpu.waker, XP.HOLE_UNSIGNED, XP.NO_TID),
    "waker_pid": _field(xp.off_cpu.waker_pid, XP.HOLE_UNSIGNED, XP.NO_PID),
    "waker_name": _field(xp.off_cpu.waker_name, XP.HOLE_CHARS, XP.NO_NAME),
    "waker_is_descendant": _field(xp.off_cpu.waker_is_descendant, XP.HOLE_BOOLEAN, XP.NO_KINSHIP),
}
_RUN_QUEUE: dict[str, object] = {
    "after": _field(xp.run_queue.after, XP.HOLE_CHARS, XP.NO_NAME),
    "after_pid": _field(xp.run_queue.after_pid, XP.HOLE_UNSIGNED, XP.NO_PID),
    "throttled_ns": _field(xp.run_queue.throttled_ns, XP.HOLE_UNSIGNED, XP.NO_THROTTLING),
}
# The fixed slot of each span, and the `attrs` of its end.
_SPANS: dict[str, tuple[int, dict[str, object]]] = {
    "off_cpu": (XP.SLOT_OFF_CPU, _OFF_CPU),
    "run_queue": (XP.SLOT_RUN_QUEUE, _RUN_QUEUE),
    "page_fault": (XP.SLOT_PAGE_FAULT, {"major": PayloadField(0, 4, XP.HOLE_BOOLEAN)}),
}


def sched_points(selectors: Sequence[Selector]) -> list[ProbePoint]:
    """Returns a point for each scheduling span that any selector names."""
    points = []
    for name, (slot, attrs) in _SPANS.items():
        selecting = [selector for selector in selectors if selector.name.matches(name)]
        if selecting:
            points.append(
                ProbePoint(Probe(kind="sched", name=name), selecting, slot, end_attrs=attrs)
            )
    return points
