"""Measures what each kind of probe hit costs, in xprobe's own process.

It runs the recording's own programs on empty functions, and on getpid. The cost of a hit is the
time from its timestamp to that of a probe that follows at once. So an entry's cost is the latency
that the probes report for code that does nothing, and a call's hits add up to its whole cost.
"""

import json
import os
import statistics
from collections.abc import Collection
from dataclasses import replace

from xprobe import progress
from xprobe.collectors.batch import Batch
from xprobe.collectors.bpf.layout import XP
from xprobe.collectors.ebpf.drain import Drain, library
from xprobe.collectors.ebpf.kernel.program import Program
from xprobe.collectors.ebpf.probes.points import ProbePoint, UprobeSite
from xprobe.collectors.sink import BatchSink
from xprobe.events import Probe
from xprobe.native import DRAIN_LIBRARY, native_path
from xprobe.selectors import parse_selector
from xprobe.target.binary.elf import Elf
from xprobe.target.code.binary import Binary
from xprobe.target.code.sites import is_emulated_at
from xprobe.target.linux import syscall_numbers
from xprobe.target.process.images import Image
from xprobe.target.process.process import Process

# Calibration takes the last slots of the maps, and this many sites.
SLOTS, SITES = 4, 8
_ROUNDS = 100
_PREFIX = "xp_empty_"


def cost_class_at(elf: Elf, address: int) -> str:
    """Returns the key, in the results of `calibrate`, of a plain uprobe on that instruction."""
    return "emulated_exit_sites" if is_emulated_at(elf, address) else "stepped_exit_sites"


def getpid_ns() -> int:
    """Returns how long getpid takes now, with whatever hooks it has."""
    return int(library().xp_calibration_getpid_ns())


@progress.step("calibrating the cost of probes")
def calibrate(
    program: Program, kinds: Collection[str], writes_begins: bool, bare_getpid_ns: int
) -> dict[str, int]:
    """Returns the cost of a hit in ns, by cost class. Call it before the target is probed.

    `bare_getpid_ns` is how long getpid took before the syscall programs were attached.
    """
    myself = Process(os.getpid())
    points = _empty_functions(myself) if {"function", "usdt", "gc"} & {*kinds} else []
    for slot, point in enumerate(points, program.capacity.slots - SLOTS):
        point.slot = slot
    if points:
        program.attach_uprobes(points, myself.pid)
    if "syscall" in kinds:
        points.append(
            ProbePoint(Probe(kind="syscall", name="syscall"), [], syscall_numbers()["getpid"])
        )
    by_slot = {point.slot: point for point in points}
    capacity, control, spans = program.capacity, program.control, _Spans()
    drain = Drain(program.map_fd("ring"), capacity.ring_bytes, capacity.slots, by_slot, _never)
    try:
        program.tracees.reset_to(myself)
        # Filtering by a duration of 0 does at entry just what filtering or aggregating will do.
        control.mode = XP.MODE_EVENTS if writes_begins else XP.MODE_FILTER
        unselected_getpid_ns = getpid_ns()
        for slot in by_slot:
            program.wants[slot] = XP.WANT_BEGIN | XP.WANT_END
        library().xp_calibration_run(_ROUNDS)
        control.mode = XP.MODE_OFF
        while drain.move(spans):
            pass
    finally:
        drain.close()
    control.lost = 0
    for slot in by_slot:
        program.wants[slot] = 0
        program.reset_counters(slot)
    costs = {name: int(statistics.median(durations)) for name, durations in spans.durations.items()}
    if "syscall_exit" in costs:
        costs["syscall_exit"] = max(costs["syscall_exit"] - bare_getpid_ns, 0)
        costs["other_syscall"] = max(unselected_getpid_ns - bare_getpid_ns, 0)
    # Not every tracepoint can be hit at will. One costs about as much as entering the kernel.
    return costs | {"tracepoint": bare_getpid_ns}


def _never(point: ProbePoint, record_type: int) -> bool:
    """Says that no record counts towards `--samples`."""
    return False


def _empty_functions(myself: Process) -> list[ProbePoint]:
    """Returns a point for each empty function of the drain library, named by its cost class."""
    binary = Binary(Image(myself, str(native_path(DRAIN_LIBRARY)), []))
    points = []
    for symbol, _ in binary.symbols.select(parse_selector(f"uprobe:{DRAIN_LIBRARY}:{_PREFIX}*")):
        name = symbol.name.symbol.removeprefix(_PREFIX)
        entry = UprobeSite(binary.offset(symbol.address), XP.SITE_ENTRY)
        if name.endswith("uretprobe"):
            exit = replace(entry, flags=XP.SITE_EXIT | XP.SITE_URETPROBE)
        else:
            body = binary.code.part_at(symbol.address, symbol.size)
            assert body
            last = body.from_entry(symbol.address)[-1]
            exit = UprobeSite(binary.offset(last.address), XP.SITE_EXIT)
        points.append(
            ProbePoint(Probe(kind="function", name=name), [], file=binary.elf, sites=[entry, exit])
        )
    return points


def _exit_class(name: str) -> str:
    """Returns the cost class of the exit that ends a span of the class `name`."""
    if name == "syscall":
        return "syscall_exit"
    return "uretprobe" if name.endswith("uretprobe") else "exit"


class _Spans(BatchSink):
    """Collects the times from each begin to its end, and from there to the next begin."""

    def __init__(self) -> None:
        # The cost class and the time of the latest end.
        self._last_end: tuple[str, int] | None = None
        self.durations: dict[str, list[int]] = {}
        self._begins: dict[int, int] = {}

    def room(self) -> tuple[int, int]:
        return 2**63, 2**63

    def emit_batch(self, batch: Batch) -> None:
        for event in map(json.loads, batch.lines.splitlines()):
            if event["phase"] == "begin":
                self._begins[event["span_id"]] = event["ts_ns"]
                if self._last_end:
                    cost_class, end_ns = self._last_end
                    self.durations.setdefault(cost_class, []).append(event["ts_ns"] - end_ns)
            elif (begin := self._begins.pop(event["span_id"], None)) is not None:
                self.durations.setdefault(event["name"], []).append(event["ts_ns"] - begin)
                self._last_end = _exit_class(event["name"]), event["ts_ns"]
