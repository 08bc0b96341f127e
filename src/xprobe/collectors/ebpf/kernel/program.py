"""Compiles the eBPF programs of one recording, loads them, and attaches them."""

import ctypes
import mmap
import os
import resource
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from xprobe.collectors.bpf import bpf, callbacks
from xprobe.collectors.bpf.arrivals import arrival_hooks, connection_layout
from xprobe.collectors.bpf.bcc_loader import compile_programs, load_bcc, program_names
from xprobe.collectors.bpf.btf import (
    exit_layout,
    file_layout,
    hold_layout,
    inheritance_layout,
    pid_layout,
    stack_layout,
)
from xprobe.collectors.bpf.layout import XP, xp
from xprobe.collectors.bpf.maps import Map, store_roles
from xprobe.collectors.ebpf.kernel.scheduler import (
    SCHED_PARTS,
    name_causes,
    sched_hooks,
    sched_layout,
)
from xprobe.collectors.ebpf.kernel.site_table import SiteTable, StoredSite
from xprobe.collectors.ebpf.kernel.step_table import StepTable
from xprobe.collectors.ebpf.kernel.tracees import NotificationRing, Tracees, namespace_of
from xprobe.collectors.ebpf.probes.inputs import IO_SYSCALLS, input_definitions
from xprobe.collectors.ebpf.probes.points import ProbePoint
from xprobe.collectors.ebpf.probes.requests import CONNECTION_SYSCALLS, REQUEST_PARTS
from xprobe.collectors.protocol import Request
from xprobe.collectors.stacks.python_copies import PythonCopies, python_definitions
from xprobe.errors import Code, XprobeError

# The file of native/bpf that records each kind of selector.
_SOURCES = {
    "function": "uprobes.c",
    "usdt": "uprobes.c",
    "gc": "uprobes.c",
    "gil": "gil.c",
    "net": "requests/requests.c",
    "sample": "sched.c",
    "sched": "sched.c",
    "syscall": "syscalls.c",
    "task": "goroutines/goroutines.c",
    "tracepoint": "tracepoints.c",
}
# The program for each raw tracepoint that recording syscalls needs.
_SYSCALL_HOOKS = {
    "sched_process_exit": "on_thread_exit",
    "sched_process_exec": "on_exec",
    "sys_exit": "on_sys_exit",
    "sys_enter": "on_sys_enter",
}
# A program that is not listed here is for a raw tracepoint.
_PROGRAM_TYPES = {
    "on_function": bpf.PROGRAM_UPROBE,
    "on_usdt": bpf.PROGRAM_UPROBE,
    "on_gc": bpf.PROGRAM_UPROBE,
    "on_goroutine": bpf.PROGRAM_UPROBE,
    "on_loader": bpf.PROGRAM_UPROBE,
    "on_small_tracepoint": bpf.PROGRAM_TRACEPOINT,
    "on_large_tracepoint": bpf.PROGRAM_TRACEPOINT,
    "on_fault": bpf.PROGRAM_PERF_EVENT,
}
# So many calls can keep their values until they end. Each value takes 1 KiB.
_MOST_VALUE_BUFFERS, _MOST_HELD_VALUES = 16384, 65536
# This holds 60 of the deepest stacks of waits, or 400 usual ones.
_WAIT_RING_BYTES = 16 << 20
# An LRU map sets this many entries aside for each CPU that inserts into it.
_FREE_ENTRIES_PER_CPU = 128


@dataclass(frozen=True)
class Capacity:
    """Gives the sizes of the maps, and the optional features, that are fixed when compiling."""

    ring_bytes: int
    slots: int
    sites: int
    operands: int
    roles: int
    counts_hits: bool
    histograms: bool
    names_files: bool
    # Where tasks are followed, so is what they read. That needs `names_files`.
    follows_inputs: bool
    # How many values the recording reads, and how many steps those may take in all.
    values: int
    steps: int


def close_all(links: list[int]) -> None:
    """Closes descriptors in parallel, since each close waits for the kernel's readers."""
    with ThreadPoolExecutor(16) as pool:
        pool.map(os.close, links)


def _type_of(name: str, for_trace_event: bool) -> bpf.ProgramType:
    """Returns how to load the named program. A trace event takes no uprobe_multi program."""
    number = _PROGRAM_TYPES.get(name, bpf.PROGRAM_RAW_TRACEPOINT)
    flags = bpf.SLEEPABLE if name == "on_loader" else 0
    if number == bpf.PROGRAM_UPROBE and bpf.uses_uprobe_multi() and not for_trace_event:
        return bpf.ProgramType(number, bpf.ATTACH_UPROBE_MULTI, flags)
    return bpf.ProgramType(number, flags=flags)


def _empty_counters() -> Any:
    """Returns a zeroed value for the map `slot_counters`, which has one entry for each CPU."""
    return (xp.counters * len(bpf.possible_cpus()))()


def _sources_and_definitions(
    kinds: Collection[str], capacity: Capacity, request: Request, watches_loads: bool
) -> tuple[list[str], dict[str, int]]:
    """Returns the files to compile, in order, and the compiler definitions that they need."""
    definitions = {
        "RING_BYTES": capacity.ring_bytes,
        "SLOTS": capacity.slots,
        "SITES": capacity.sites,
        "OPERANDS": capacity.operands,
        "ROLES": capacity.roles,
        "HISTOGRAMS": capacity.slots if capacity.histograms else 1,
        "POSSIBLE_CPUS": max(bpf.possible_cpus()) + 1,
    }
    namespace = namespace_of(request.process)
    if namespace and namespace.depth:
        definitions |= pid_layout()
    if capacity.counts_hits:
        definitions["COUNTS_HITS"] = 1
    if request.children:
        definitions |= exit_layout()
        # Without this layout, a child is known only once it hits a probe.
        with suppress(XprobeError):
            definitions |= pid_layout()
    if "sample" in kinds:
        definitions |= stack_layout() | python_definitions() | {"WAIT_RING_BYTES": _WAIT_RING_BYTES}
    sources = sorted({_SOURCES[kind] for kind in kinds} | {"family.c"})
    if "sched.c" in sources:
        definitions |= sched_layout()
        at = sources.index("sched.c")
        sources[at:at] = SCHED_PARTS
        sources.insert(0, "waits.c")
    if "sample" in kinds:
        sources.insert(0, "python_frames.c")
    if "goroutines/goroutines.c" in sources:
        sources[:0] = "goroutines/state.c", "goroutines/stacks.c"
    if "syscalls.c" in sources:
        sources.insert(0, "files.c")
        if capacity.names_files:
            definitions |= file_layout()
        if capacity.names_files and capacity.follows_inputs:
            inputs = input_definitions(request.options.query.selectors, "task" in kinds)
            sources += ["inputs.c"] if inputs else []
            definitions |= inputs
    if "net" in kinds:
        sources[:0] = REQUEST_PARTS
        definitions |= connection_layout()
    sources[:0] = "values.c", "descriptors.c"
    if capacity.values:
        buffers = min(_MOST_VALUE_BUFFERS, _MOST_HELD_VALUES // capacity.values)
        buffers += _FREE_ENTRIES_PER_CPU * len(bpf.possible_cpus())
        definitions |= {
            "VALUES": capacity.values,
            "VALUE_BUFFERS": buffers,
            "STEPS": capacity.steps,
        }
    if "uprobes.c" in sources:
        if request.children:
            definitions |= inheritance_layout()
        if watches_loads and hold_layout():
            sources.append("hold.c")
            definitions |= hold_layout()
    return sources, definitions


class Program:
    """Owns the compiled eBPF programs of one recording, their maps, and their links.

    A link is a descriptor that keeps a program attached. Each program is loaded on its first use.
    """

    def __init__(
        self, kinds: Collection[str], capacity: Capacity, request: Request, watches_loads: bool
    ) -> None:
        """Compiles for these kinds. `watches_loads` adds hold.c, if the kernel has BTF for it."""
        self.capacity = capacity
        self._links: list[int] = []
        self._uprobe_links: dict[int, list[int]] = {}
        self._closer = ThreadPoolExecutor(16)
        self._closing: list[Future[None]] = []
        self._programs: dict[tuple[str, bpf.ProgramType], int] = {}
        # The cost of a hit by its cost class, once calibration has measured it.
        self._costs: Mapping[str, int] = {}
        sources, definitions = _sources_and_definitions(kinds, capacity, request, watches_loads)
        self.watches_loads = "hold.c" in sources
        self.follows_inputs = "inputs.c" in sources
        self._module = compile_programs(sources, definitions)
        self.control = self.mapped_array("control", xp.control, 1)[0]
        self.wants = self.mapped_array("wants", ctypes.c_uint64, capacity.slots)
        self.histograms = self.mapped_array("histograms", xp.histogram, definitions["HISTOGRAMS"])
        self._counters = Map(self.map_fd("slot_counters"))
        if "uprobes.c" in sources:
            self._site_table = SiteTable(
                self.mapped_array("sites", xp.site, capacity.sites),
                self.mapped_array("operands", xp.operand, capacity.operands),
                Map(self.map_fd("roles"), key_type=ctypes.c_uint64),
                capacity.roles,
            )
        if capacity.values:
            self._step_table = StepTable(
                self.mapped_array("readings", xp.reading, capacity.slots),
                self.mapped_array("steps", xp.step, capacity.steps),
            )
        self.notifications = NotificationRing(self.map_fd("notifications"))
        self.tracees = Tracees(Map(self.map_fd("tracees")), self.notifications, self.control)
        if not bpf.uses_uprobe_multi():
            # Each site then takes a descriptor in each process.
            _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    def map_fd(self, name: str) -> int:
        return int(load_bcc().lib.bpf_table_fd(self._module.module, name.encode()))

    def mapped_array(self, name: str, element: Any, count: int) -> Any:
        """Returns an array map as a ctypes array that shares its memory with the kernel."""
        memory = mmap.mmap(self.map_fd(name), ctypes.sizeof(element) * count)
        return (element * count).from_buffer(memory)

    def python_copies(self) -> PythonCopies:
        """Returns a new owner of the maps of python_frames.c, which wait:sample compiles in."""
        return PythonCopies(self._module)

    def set_costs(self, costs: Mapping[str, int]) -> None:
        """Sets the cost that the programs count for each hit. Call it before attaching uprobes."""
        self._costs = costs
        self.control.syscall_entry_ns = costs.get("syscall", 0)
        self.control.syscall_exit_ns = costs.get("syscall_exit", 0)
        self.control.other_syscall_ns = costs.get("other_syscall", 0)
        self.control.tracepoint_ns = costs.get("tracepoint", 0)

    def set_reading(self, point: ProbePoint) -> None:
        """Has the programs read a point's values, if it has any."""
        if point.reading:
            self._step_table.store(point.slot, point.reading)

    def load_file_lookup(self) -> None:
        """Loads the program that names a syscall's file, for `attach_syscalls` to use."""
        if not file_layout():
            raise XprobeError(
                Code.COLLECTOR_UNAVAILABLE,
                "This kernel's BTF is missing, or does not describe its open files.",
                ["Use a kernel built with CONFIG_DEBUG_INFO_BTF."],
            )
        self.load("on_file_exit")

    def attach_syscalls(self) -> None:
        """Attaches the syscall programs. They name files if `load_file_lookup` has succeeded."""
        names_files = any(name == "on_file_exit" for name, _ in self._programs)
        with_files = {"sys_exit": "on_file_exit"} if names_files else {}
        self._attach_raw(_SYSCALL_HOOKS | with_files)

    def attach_gil(self) -> None:
        self._attach_raw({"sys_exit": "on_gil_exit", "sys_enter": "on_gil_enter"})

    def attach_switches(self) -> None:
        """Attaches the programs for sched:off_cpu and sched:run_queue."""
        name_causes(Map(self.map_fd("cause_names")))
        self._attach_raw(sched_hooks())

    def attach_waits(self) -> None:
        """Attaches the programs for wait:sample, which needs `attach_switches` too."""
        hooks = {"sched_wakeup_new": "on_wait_birth", "sched_process_exec": "on_wait_enter"}
        self._attach_raw(hooks | {"sys_enter": "on_wait_enter", "sys_exit": "on_wait_exit"})

    def prepare_goroutines(self) -> None:
        """Loads the program for go:task's uprobes, and has it told of each thread's exit."""
        self.load("on_goroutine")
        self._attach_raw({"sched_process_exit": "on_go_thread_exit"})

    def attach_inputs(self) -> None:
        store_roles(Map(self.map_fd("io_roles")), IO_SYSCALLS)
        self._attach_raw({"sys_exit": "on_io_exit", "sys_enter": "on_io_enter"})

    def attach_requests(self) -> None:
        """Attaches the programs for net:request, and loads the one that sweeps."""
        store_roles(Map(self.map_fd("connection_roles")), CONNECTION_SYSCALLS)
        self.load("on_sweep")
        hooks = {"sys_exit": "on_request_exit", "sys_enter": "on_request_enter"}
        self._attach_raw(arrival_hooks() | hooks)

    def attach_page_faults(self) -> None:
        self._links += bpf.attach_page_faults(self.load("on_fault"))

    def watch_execs(self) -> None:
        """Has the kernel report an exec that costs a tracee its probes, and forget its GIL."""
        self._attach_raw({"sched_process_exec": "on_tracee_exec"})

    def watch_programs(self) -> None:
        """Has the kernel report each new program that a selector may name."""
        self._attach_raw({"sched_process_exec": "on_program"})

    def follow_children(self) -> None:
        """Has the kernel make a tracee of each new child of a tracee."""
        self._attach_raw({"sched_process_exit": "on_tracee_exit", "task_newtask": "on_fork"})
        self.control.follows_children = True

    def attach_tracepoint(self, point: ProbePoint) -> None:
        assert point.tracepoint_id is not None
        name = "on_large_tracepoint" if point.is_large_tracepoint else "on_small_tracepoint"
        program = self.load(name)
        self._links.append(bpf.attach_tracepoint(program, point.tracepoint_id, point.slot))

    def attach_uprobes(self, points: Sequence[ProbePoint], pid: int) -> None:
        """Attaches all or none of `points`, which are of one kind and in one file."""
        file = points[0].file
        assert file
        program = self.load(points[0].program_name)
        sites = [site for point in points for site in self.sites_of(point)]
        # Exits go first, so that no call is seen to begin and then missed at its end.
        sites.sort(key=lambda site: site.flags & XP.SITE_ENTRY)
        by_returns: dict[bool, list[bpf.Uprobe]] = {True: [], False: []}
        for flags, uprobe in sites:
            # `site_of` in uprobes.c checks the pid in the upper half of the cookie.
            scoped = uprobe._replace(cookie=pid << 32 | uprobe.cookie)
            by_returns[bool(flags & XP.SITE_URETPROBE)].append(scoped)
        links: list[int] = []
        try:
            for returns, probes in by_returns.items():
                if probes:
                    links += bpf.attach_uprobes(program, file.fd, pid, probes, returns)
        except BaseException:
            close_all(links)
            raise
        self._uprobe_links.setdefault(pid, []).extend(links)

    def sites_of(self, point: ProbePoint) -> list[StoredSite]:
        """Returns a point's sites. They are stored once, however many processes have them."""
        return self._site_table.sites_of(point, self._costs)

    def load(self, name: str, for_trace_event: bool = False) -> int:
        """Returns a program's descriptor, and loads it if this is its first use."""
        kind = _type_of(name, for_trace_event)
        if (name, kind) not in self._programs:
            program = callbacks.link(
                name, lambda function: self._module.dump_func(function.encode())
            )
            self._programs[name, kind] = bpf.load_program(name, program, kind)
        return self._programs[name, kind]

    def load_all(self) -> None:
        """Loads every program that a recording could use, whether or not this one needs it."""
        for name in program_names(self._module):
            is_usable = name != "on_loader" or bpf.has_sleepable_uprobes()
            if is_usable and name not in callbacks.FUNCTIONS:
                self.load(name)

    def read_counters(self, slot: int) -> Sequence[Any]:
        """Returns a slot's `struct xp_counters`, one for each CPU."""
        values = _empty_counters()
        self._counters.read(slot, values)
        return list(values)

    def reset_counters(self, slot: int) -> None:
        self._counters.write(slot, _empty_counters())

    def detach_uprobes(self, pid: int) -> None:
        """Closes a process's uprobe links without waiting. Its probes must be dead already."""
        for link in self._uprobe_links.pop(pid, ()):
            self._closer.submit(os.close, link)

    def start_detaching(self) -> None:
        """Starts to close every link, so that the caller's own slow clean-up can overlap."""
        links = self._links + [link for own in self._uprobe_links.values() for link in own]
        self._links, self._uprobe_links = [], {}
        self.start_closing(links)

    def start_closing(self, links: Sequence[int]) -> None:
        """Closes links without waiting. `detach` waits for them."""
        self._closing = [closing for closing in self._closing if not closing.done()]
        self._closing += [self._closer.submit(os.close, link) for link in links]

    def detach(self) -> None:
        """Closes every link, and waits until that is done."""
        self.start_detaching()
        wait(self._closing)

    def close(self) -> None:
        self.detach()
        self._closer.shutdown()
        self.notifications.close()
        while self._programs:
            os.close(self._programs.popitem()[1])
        load_bcc().lib.bpf_module_destroy(self._module.module)

    def _attach_raw(self, hooks: Mapping[str, str]) -> None:
        """Attaches all or none of the programs. `hooks` maps raw tracepoints to their names."""
        links: list[int] = []
        try:
            for tracepoint, name in hooks.items():
                links.append(bpf.attach_raw_tracepoint(self.load(name), tracepoint))
        except BaseException:
            close_all(links)
            raise
        self._links += links
