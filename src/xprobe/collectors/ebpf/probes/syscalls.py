"""Resolves `syscall:` selectors."""

from collections.abc import Sequence
from pathlib import Path

from xprobe.collectors.ebpf.layout import XP
from xprobe.collectors.ebpf.probes.points import PayloadField, ProbePoint
from xprobe.errors import Code, XprobeError
from xprobe.events import Probe
from xprobe.selectors import Selector
from xprobe.syscall_kinds import ON_A_DESCRIPTOR
from xprobe.target.linux import MACHINE, syscall_numbers
from xprobe.text import close_names, did_you_mean

# glibc answers these in user space, so the kernel seldom sees them.
IN_VDSO = {"clock_gettime", "clock_getres", "gettimeofday", "time", "getcpu"}
# The kernel's own probes make these, not the target.
_MADE_BY_PROBES = {"uprobe", "uretprobe"}


def syscall_points(selectors: Sequence[Selector], machine: str = MACHINE) -> list[ProbePoint]:
    """Returns a point for each selected syscall. Raises for a selector that matches none."""
    if not selectors:
        return []
    known = {number: name for name, number in syscall_numbers(machine).items()}
    counts = _argument_counts()
    points = []
    for number in range(XP.SYSCALL_SLOTS):
        name = known.get(number, f"syscall_{number}")
        selecting = [
            selector for selector in selectors if _selects(selector, name, number in known)
        ]
        if selecting:
            point = ProbePoint(
                Probe(kind="syscall", name=name), selecting, number, cost_class="syscall"
            )
            point.attrs = {
                "args": [PayloadField(8 * index, 8) for index in range(counts.get(name, 6))]
            }
            point.end_attrs = {"ret": PayloadField(0, 8)}
            point.names_file = name in ON_A_DESCRIPTOR and any(
                chosen.is_context for chosen in selecting
            )
            points.append(point)
    for selector in selectors:
        if not any(selector in point.selectors for point in points):
            raise XprobeError(
                Code.INVALID_EVENT_SELECTOR,
                f"{machine} has no syscall named {selector.name.text!r}.",
                [
                    *did_you_mean(close_names(selector.name.text, known.values())),
                    "`xprobe list --pid PID 'syscall:*'` prints them all.",
                ],
                {"selector": selector.text},
            )
    return points


def _selects(selector: Selector, name: str, is_known: bool) -> bool:
    if name in _MADE_BY_PROBES and selector.name.is_glob:
        return False
    # A syscall that is newer than xprobe's table is selected only by `*`, or as syscall_NUMBER.
    return selector.name.matches(name) and (is_known or selector.name.text in ("*", name))


def _argument_counts() -> dict[str, int]:
    """Returns how many arguments each syscall takes, by its name."""
    lines = Path(__file__).with_name("syscall_arguments.txt").read_text().splitlines()
    rows = (line.split() for line in lines if not line.startswith("#"))
    return {name: int(count) for count, *names in rows for name in names}
