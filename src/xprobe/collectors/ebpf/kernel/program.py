"""The eBPF programs of one recording: their maps, and what they are attached to."""

import ctypes
import mmap
import os
import resource
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from xprobe.collectors.ebpf.kernel import bpf as kernel
from xprobe.collectors.ebpf.kernel import callbacks
from xprobe.collectors.ebpf.kernel.bcc_loader import compile_programs, load_bcc, program_names
from xprobe.collectors.ebpf.kernel.btf import (
    exit_layout,
    file_layout,
    hold_layout,
    inheritance_layout,
    pid_layout,
    task_state_layout,
)
from xprobe.collectors.ebpf.kernel.members import Members, namespace_of
from xprobe.collectors.ebpf.kernel.news import News
from xprobe.collectors.ebpf.layout import XP, xp
from xprobe.collectors.ebpf.probes.points import Point, UprobeSite
from xprobe.collectors.protocol import Request
from xprobe.errors import Code, XprobeError

_SOURCES = {
    "function": "uprobes.c",
    "usdt": "uprobes.c",
    "gc": "uprobes.c",
    "gil": "gil.c",
    "sched": "sched.c",
    "syscall": "syscalls.c",
    "tracepoint": "tracepoints.c",
}
_SYSCALL_HOOKS = {
    "sched_process_exit": "on_thread_exit",
    "sched_process_exec": "on_exec",
    "sys_exit": "on_sys_exit",
    "sys_enter": "on_sys_enter",
}
# A program that is not listed here is for a raw tracepoint.
_PROGRAM_TYPES = {
    "on_function": kernel.PROGRAM_UPROBE,
    "on_usdt": kernel.PROGRAM_UPROBE,
    "on_gc": kernel.PROGRAM_UPROBE,
    "on_loader": kernel.PROGRAM_UPROBE,
    "on_small_tracepoint": kernel.PROGRAM_TRACEPOINT,
    "on_large_tracepoint": kernel.PROGRAM_TRACEPOINT,
    "on_fault": kernel.PROGRAM_PERF_EVENT,
}


@dataclass(frozen=True)
class Capacity:
    ring_bytes: int
    slots: int
    sites: int
    operands: int
    roles: int
    counts_hits: bool
    histograms: bool
    names_files: bool


def close_all(links: list[int]) -> None:
    """Each close waits for the kernel's readers to move on, and those waits can overlap."""
    with ThreadPoolExecutor(16) as pool:
        pool.map(os.close, links)


def _type_of(name: str, for_trace_event: bool) -> kernel.ProgramType:
    number = _PROGRAM_TYPES.get(name, kernel.PROGRAM_RAW_TRACEPOINT)
    flags = kernel.SLEEPABLE if name == "on_loader" else 0
    if number == kernel.PROGRAM_UPROBE and kernel.uses_uprobe_multi() and not for_trace_event:
        return kernel.ProgramType(number, kernel.ATTACH_UPROBE_MULTI, flags)
    return kernel.ProgramType(number, flags=flags)


def _zero_tallies() -> Any:
    return (xp.tally * len(kernel.possible_cpus()))()


class Program:
    def __init__(
        self, kinds: Iterable[str], capacity: Capacity, request: Request, watches_loads: bool
    ) -> None:
        """With `watches_loads` it has hold.c too, if the kernel allows."""
        self.capacity = capacity
        self._links: list[int] = []
        self._uprobe_links: dict[int, list[int]] = {}
        self._uprobes: dict[Point, list[tuple[int, kernel.Uprobe]]] = {}
        self._closer = ThreadPoolExecutor(16)
        self._closing: list[Future[None]] = []
        self._programs: dict[tuple[str, kernel.ProgramType], int] = {}
        self._sites_used = self._operands_used = self._roles_used = 0
        # By cost class, once they have been measured.
        self._costs: Mapping[str, int] = {}
        namespace = namespace_of(request.process)
        histograms = capacity.slots if capacity.histograms else 1
        definitions = {
            "RING_BYTES": capacity.ring_bytes,
            "SLOTS": capacity.slots,
            "SITES": capacity.sites,
            "OPERANDS": capacity.operands,
            "ROLES": capacity.roles,
            "HISTOGRAMS": histograms,
            "POSSIBLE_CPUS": max(kernel.possible_cpus()) + 1,
        } | (pid_layout() if namespace and namespace.depth else {})
        if capacity.counts_hits:
            definitions["COUNTS_HITS"] = 1
        if request.children:
            definitions |= exit_layout()
            with suppress(XprobeError):  # a child is then known only once it runs a probe
                definitions |= pid_layout()
        definitions |= task_state_layout() if "sched" in kinds else {}
        sources = sorted({_SOURCES[kind] for kind in kinds} | {"family.c"})
        if "syscalls.c" in sources:
            sources.insert(0, "files.c")
            definitions |= file_layout() if capacity.names_files else {}
        if "uprobes.c" in sources and request.children:
            definitions |= inheritance_layout()
        self.watches_loads = watches_loads and "uprobes.c" in sources and bool(hold_layout())
        if self.watches_loads:
            sources.append("hold.c")
            definitions |= hold_layout()
        self._module = compile_programs(sources, definitions)
        self.control = self._shared("control", xp.control, 1)[0]
        self.wants = self._shared("wants", ctypes.c_uint64, capacity.slots)
        self.histograms = self._shared("histograms", xp.histogram, histograms)
        if "uprobes.c" in sources:
            self._sites = self._shared("sites", xp.site, capacity.sites)
            self._operands = self._shared("operands", xp.operand, capacity.operands)
        self.news = News(self.map_fd("news"))
        self.members = Members(self.map_fd("members"), self.news, self.control)
        if not kernel.uses_uprobe_multi():
            _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    def map_fd(self, name: str) -> int:
        return int(load_bcc().lib.bpf_table_fd(self._module.module, name.encode()))

    def set_costs(self, costs: Mapping[str, int]) -> None:
        """Says what the programs are to count for each hit. Call it before attaching uprobes."""
        self._costs = costs
        self.control.syscall_entry_ns = costs.get("syscall", 0)
        self.control.syscall_exit_ns = costs.get("syscall_exit", 0)
        self.control.other_syscall_ns = costs.get("other_syscall", 0)
        self.control.tracepoint_ns = costs.get("tracepoint", 0)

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
        names_files = any(name == "on_file_exit" for name, _ in self._programs)
        with_files = {"sys_exit": "on_file_exit"} if names_files else {}
        self._attach_raw(_SYSCALL_HOOKS | with_files)

    def attach_gil(self) -> None:
        self._attach_raw({"sys_exit": "on_gil_exit", "sys_enter": "on_gil_enter"})

    def attach_switches(self) -> None:
        hooks = {"sched_wakeup_new": "on_new_task", "sched_waking": "on_waking"}
        self._attach_raw(hooks | {"sched_switch": "on_switch"})

    def attach_page_faults(self) -> None:
        self._links += kernel.attach_page_faults(self.load("on_fault"))

    def watch_execs(self) -> None:
        self._attach_raw({"sched_process_exec": "on_member_exec"})

    def watch_programs(self) -> None:
        self._attach_raw({"sched_process_exec": "on_program"})

    def follow_children(self) -> None:
        self._attach_raw({"sched_process_exit": "on_member_exit", "task_newtask": "on_fork"})
        self.control.follows_children = True

    def attach_tracepoint(self, point: Point) -> None:
        assert point.tracepoint_id is not None
        name = "on_large_tracepoint" if point.is_large_tracepoint else "on_small_tracepoint"
        program = self.load(name)
        self._links.append(kernel.attach_tracepoint(program, point.tracepoint_id, point.slot))

    def attach_uprobes(self, points: Sequence[Point], pid: int) -> None:
        """Attaches all or none of `points`, which are of one kind and in one file."""
        file = points[0].file
        assert file
        program = self.load(points[0].program_name)
        groups: dict[int, list[kernel.Uprobe]] = {XP.SITE_URETPROBE: [], 0: []}
        # Exits go first, so that no call is seen to begin and then missed at its end.
        sites = [each for point in points for each in self.uprobes_of(point)]
        for flags, probe in sorted(sites, key=lambda pair: pair[0] & XP.SITE_ENTRY):
            groups[flags & XP.SITE_URETPROBE].append(
                probe._replace(cookie=pid << 32 | probe.cookie)
            )
        links: list[int] = []
        try:
            for returns, probes in groups.items():
                if probes:
                    links += kernel.attach_uprobes(program, file.fd, pid, probes, bool(returns))
        except BaseException:
            close_all(links)
            raise
        self._uprobe_links.setdefault(pid, []).extend(links)

    def uprobes_of(self, point: Point) -> list[tuple[int, kernel.Uprobe]]:
        """Its uprobes, with their flags. A site is stored once, however many processes have it."""
        if point not in self._uprobes:
            self._uprobes[point] = [
                (
                    site.flags,
                    kernel.Uprobe(
                        site.offset, self._store(site, point.slot), site.semaphore_offset
                    ),
                )
                for site in point.sites
            ]
        return self._uprobes[point]

    def load(self, name: str, for_trace_event: bool = False) -> int:
        """Returns a program's descriptor, and loads it if this is its first use."""
        kind = _type_of(name, for_trace_event)
        if (name, kind) not in self._programs:
            program = callbacks.link(name, lambda each: self._module.dump_func(each.encode()))
            self._programs[name, kind] = kernel.load_program(name, program, kind)
        return self._programs[name, kind]

    def load_all(self) -> None:
        """Loads every program that a recording could use, whether or not this one needs it."""
        for name in program_names(self._module):
            is_usable = name != "on_loader" or kernel.has_sleepable_uprobes()
            if is_usable and name not in callbacks.PROLOGUES:
                self.load(name)

    def tallies(self, slot: int) -> Sequence[Any]:
        """One for each CPU."""
        values = _zero_tallies()
        kernel.read_map(self.map_fd("tallies"), slot, values)
        return list(values)

    def forget(self, slot: int) -> None:
        kernel.write_map(self.map_fd("tallies"), slot, _zero_tallies())

    def detach_uprobes(self, pid: int) -> None:
        """For probes that can fire no more, so there is no waiting for the kernel."""
        for link in self._uprobe_links.pop(pid, ()):
            self._closer.submit(os.close, link)

    def start_detaching(self) -> None:
        """Each close waits for the kernel, and other such waits can overlap with these."""
        links = self._links + [each for own in self._uprobe_links.values() for each in own]
        self._links, self._uprobe_links = [], {}
        self._closing += [self._closer.submit(os.close, link) for link in links]

    def detach(self) -> None:
        self.start_detaching()
        wait(self._closing)

    def close(self) -> None:
        self.detach()
        self._closer.shutdown()
        self.news.close()
        while self._programs:
            os.close(self._programs.popitem()[1])
        load_bcc().lib.bpf_module_destroy(self._module.module)

    def _attach_raw(self, hooks: Mapping[str, str]) -> None:
        """Attaches all or none of the programs, which are given by tracepoint."""
        links: list[int] = []
        try:
            for tracepoint, name in hooks.items():
                links.append(kernel.attach_raw_tracepoint(self.load(name), tracepoint))
        except BaseException:
            close_all(links)
            raise
        self._links += links

    def _shared(self, name: str, kind: Any, count: int) -> Any:
        memory = mmap.mmap(self.map_fd(name), ctypes.sizeof(kind) * count)
        return (kind * count).from_buffer(memory)

    def _store(self, site: UprobeSite, slot: int) -> int:
        """Puts a site into the maps, and returns the cookie that finds it there."""
        cookie, first = self._sites_used, self._operands_used
        self._sites_used += 1
        self._operands_used += len(site.operands)
        self._roles_used += len(site.borrowers)
        if (
            self._sites_used > self.capacity.sites
            or self._operands_used > self.capacity.operands
            or self._roles_used > self.capacity.roles
        ):
            raise too_many_probes()
        cost_ns = self._costs.get(site.cost_class, 0)
        stored = xp.site(slot, site.flags, first, len(site.operands), cost_ns, shared_id=cookie)
        for borrower, flags in site.borrowers:
            kernel.add_to_table(self.map_fd("roles"), cookie << 32 | borrower.slot, flags)
        for index, part in enumerate(site.within):
            stored.part_start[index], stored.part_size[index] = part.start, len(part)
        self._sites[cookie] = stored
        for index, (operand, size) in enumerate(site.operands, first):
            self._operands[index] = (
                xp.operand(kind=XP.OPERAND_UNKNOWN)
                if operand is None
                else xp.operand(
                    displacement=operand.displacement,
                    base=-1 if operand.base is None else operand.base,
                    index=-1 if operand.index is None else operand.index,
                    scale=operand.scale,
                    size=size,
                    kind=XP.OPERAND_MEMORY if operand.is_memory else XP.OPERAND_VALUE,
                )
            )
        return cookie


def too_many_probes() -> XprobeError:
    return XprobeError(
        Code.LIMIT_EXCEEDED,
        "Binaries loaded during the recording need more probes than there is room for.",
        ["Narrow the glob, or name the binary by its path so that room is made at the start."],
    )
