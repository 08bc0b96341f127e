"""Resolves `uprobe:` selectors in one binary, and chooses how each function is probed.

A return is probed by a uretprobe where that is safe, and otherwise at each exit instruction.
"""

import platform
import re
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from xprobe import progress
from xprobe.collectors.bpf.layout import XP
from xprobe.collectors.ebpf.options import EbpfOptions
from xprobe.collectors.ebpf.probes.calibration import cost_class_at
from xprobe.collectors.ebpf.probes.cuda_calls import matches_cuda_api
from xprobe.collectors.ebpf.probes.points import ProbePoint, UprobeSite, wants
from xprobe.collectors.ebpf.probes.shared_sites import share_sites
from xprobe.collectors.ebpf.values.assignment import assign_values, find_recipes
from xprobe.collectors.protocol import Request
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice, Probe, Site, SiteRole
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector
from xprobe.target.code.binary import Binary
from xprobe.target.code.function_lookup import Function, find_functions
from xprobe.target.code.sites import Exit, FunctionSites, find_sites
from xprobe.target.process.process import Process
from xprobe.target.values.compiler import function_recipe
from xprobe.text import listing

_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE)
# A hit on a site with any of these flags costs time, but may write no event.
_MAY_WRITE_NOTHING = XP.SITE_BORROWED | XP.SITE_HANDOVER | XP.SITE_ARRIVAL | XP.SITE_LOOPS
_MOVED = "runs from a copy in anonymous memory, as code on huge pages does, where no probe fires"
# The message of each warning that lists functions.
_CAVEATS: dict[str, str] = {
    NoticeCode.CODE_MOVED: "Left out, as each " + _MOVED + ": {}.",
    Code.UNSUPPORTED_PROBE_SITE: (
        "Left out, as their code has no known bounds or takes no probe: {}."
    ),
    NoticeCode.UNSAFE_URETPROBE: (
        "--uretprobe can crash the target, by an exception, a moved stack or a seccomp filter, "
        "in: {}."
    ),
    NoticeCode.EXITS_INCOMPLETE: (
        "Not every exit could be found, so some calls may have no end, in: {}."
    ),
    NoticeCode.ENTRY_IN_LOOP: "The entry probe fires on each turn of a loop, and slows it, in: {}.",
}


def function_points(
    binary: Binary, selectors: Sequence[Selector], request: Request, warnings: list[Notice]
) -> list[ProbePoint]:
    """Returns a point for each selected function of `binary`, and adds to `warnings`."""
    with progress.step(f"reading the symbols of {binary.file_name}"):
        functions = find_functions(binary, selectors, warnings, accepts=matches_cuda_api)
    recipes = {
        function.address: find_recipes(
            function.selectors,
            request.options.query,
            partial(function_recipe, binary=binary, function=function),
        )
        for function in functions
    }
    analysed = [
        (function, _analyse(binary, function, recipes[function.address].read_arguments))
        for function in progress.counting("disassembling", "function", functions)
    ]
    process_hazard = _process_hazard(request) if functions else None
    # A command that has yet to run has no handlers to look at, but C++ can throw from one.
    faults_are_handled = bool(functions) and (
        _is_true_of_any(request, lambda process: process.catches(*_FAULTS))
        or (request.has_unknown_future and binary.elf.section(".gcc_except_table") is not None)
    )
    unsafe_tail_callees = {
        callee
        for _, sites in analysed
        if sites and sites.uretprobe_hazard
        for callee in sites.tail_callees
    }
    caveats: dict[str, list[str]] = {code: [] for code in _CAVEATS}
    points = []
    class_at = cache(partial(cost_class_at, binary.elf))
    for function, sites in analysed:
        if sites is None:
            _refuse_if_named(function, "has no known size, or starts with code that takes no probe")
            caveats[Code.UNSUPPORTED_PROBE_SITE].append(function.name)
            continue
        if not request.launched and binary.image.has_moved(binary.offset(sites.entry)):
            _refuse_if_named(function, _MOVED)
            caveats[NoticeCode.CODE_MOVED].append(function.name)
            continue
        hazard = sites.uretprobe_hazard or process_hazard
        if not hazard and sites.can_fault and faults_are_handled:
            hazard = "it can fault, and a signal handler could throw through it"
        if not hazard and function.address in unsafe_tail_callees:
            hazard = "another probed function returns through it"
        point = _point(binary, function, sites, hazard, request, class_at)
        assign_values(point, recipes[function.address], request.options)
        points.append(point)
        if point.probe.returns == "uretprobe" and hazard:
            caveats[NoticeCode.UNSAFE_URETPROBE].append(function.name)
        if point.probe.returns == "exit_sites" and sites.incomplete:
            caveats[NoticeCode.EXITS_INCOMPLETE].append(function.name)
        if sites.loops:
            caveats[NoticeCode.ENTRY_IN_LOOP].append(function.name)
    warnings += [
        Notice(code=code, message=_CAVEATS[code].format(listing(names)), names=names)
        for code, names in caveats.items()
        if names
    ]
    share_sites(points)
    return points


def _analyse(binary: Binary, function: Function, reads_arguments: bool) -> FunctionSites | None:
    """Returns the function's entry and exits, or None if its code cannot take a probe."""
    if function.is_interior:
        return FunctionSites(function.address, entry_is_emulated=False)
    code = binary.code
    body = code.part_at(function.address, function.size)
    cold = [part for symbol in function.cold if (part := code.part_at(symbol.address, symbol.size))]
    return find_sites(code, body, function.address, cold, reads_arguments) if body else None


def _refuse_if_named(function: Function, reason: str) -> None:
    """Raises if a selector names this function exactly. A glob goes on without it."""
    if not all(selector.name.is_glob for selector in function.selectors):
        raise XprobeError(
            Code.UNSUPPORTED_PROBE_SITE,
            f"{function.name} {reason}.",
            ["Probe a function that calls it, or one that it calls."],
        )


def _is_true_of_any(request: Request, test: Callable[[Process], bool]) -> bool:
    """Says whether `test` holds for any of the request's processes that can still be read."""
    for process in request.processes:
        with suppress(XprobeError):
            if test(process):
                return True
    return False


def _process_hazard(request: Request) -> str | None:
    """Returns why no uretprobe is safe in these processes, or None if there is no reason."""
    if _is_true_of_any(request, Process.has_seccomp_filter):
        return "the target has a seccomp filter, which may kill it on a uretprobe"
    # Linux 6.11 made a uretprobe a syscall, and 6.14 let that through filters (cf6cb56ef244). The
    # release is compared, because a process that tried the feature would be killed.
    if request.has_unknown_future and re.match(r"6\.1[123]\b", platform.release()):
        return (
            "the command may yet install a seccomp filter, which this kernel applies to uretprobes"
        )
    return None


def _point(
    binary: Binary,
    function: Function,
    found: FunctionSites,
    hazard: str | None,
    request: Request,
    class_at: Callable[[int], str],
) -> ProbePoint:
    """Builds one function's point.

    `hazard` says why a uretprobe would be unsafe, and `class_at` gives the cost class of a probe at
    an address.
    """
    probe = Probe(
        kind="function",
        name=function.name,
        binary=binary.image.label,
        symbols=function.symbols,
        offset=binary.offset(function.address),
    )
    common = XP.SITE_GO if binary.elf.is_go else 0
    entry_offset = binary.offset(found.entry)
    entry_flags = common | XP.SITE_ENTRY
    if found.loops:
        entry_flags |= XP.SITE_LOOPS
    if any(exit.borrowed for exit in found.exits):
        entry_flags |= XP.SITE_BORROWS
    entry = UprobeSite(entry_offset, entry_flags, cost_class=class_at(found.entry))
    sites, hit_classes = [entry], [entry.cost_class]
    needs_end = wants(function.selectors) & XP.WANT_END or request.min_duration_ns or found.loops
    # A function with no exit, such as _start, may have no return address to replace.
    can_return = bool(found.exits) or found.incomplete
    if (
        needs_end
        and can_return
        and (not hazard or (request.options.of(EbpfOptions).uretprobe and not found.loops))
    ):
        probe.returns = "uretprobe"
        probe.reason = "--uretprobe was given" if hazard else "it makes no calls"
        speed = "emulated" if found.entry_is_emulated else "stepped"
        entry = replace(entry, cost_class=f"{speed}_uretprobe")
        flags = common | XP.SITE_EXIT | XP.SITE_URETPROBE
        sites = [entry, UprobeSite(entry_offset, flags, cost_class="uretprobe")]
        hit_classes = [entry.cost_class, "uretprobe"]
    elif needs_end and not function.is_interior:
        probe.returns, probe.reason = "exit_sites", hazard
        probe.tail_callees = sorted(map(binary.offset, found.tail_callees)) or None
        more = [_exit_site(binary, exit, common, class_at) for exit in found.exits]
        for flag, places in (XP.SITE_HANDOVER, found.handovers), (XP.SITE_ARRIVAL, found.arrivals):
            more += [
                UprobeSite(binary.offset(at), common | flag, cost_class=class_at(at))
                for at in places
            ]
        sites = _merge_by_offset(more + sites)
        hit_classes.append("exit")
    probe.sites = [Site(role=role, offset=site.offset) for site in sites for role in _roles(site)]
    if any(site.flags & _MAY_WRITE_NOTHING or site.operands for site in sites):
        probe.has_unseen_hits = True
    return ProbePoint(
        probe,
        function.selectors,
        base_names=function.base_names,
        cost_class=entry.cost_class,
        hit_classes=tuple(hit_classes),
        file=binary.elf,
        sites=sites,
    )


def _merge_by_offset(sites: list[UprobeSite]) -> list[UprobeSite]:
    """Merges the sites on each instruction, and puts the entry first.

    Two probes on one instruction would fire in no promised order.
    """
    merged: dict[int, UprobeSite] = {}
    for site in sites:
        first = merged.get(site.offset, site)
        merged[site.offset] = replace(first, flags=first.flags | site.flags)
    return sorted(merged.values(), key=lambda site: (not site.flags & XP.SITE_ENTRY, site.offset))


def _exit_site(
    binary: Binary, exit: Exit, flags: int, class_at: Callable[[int], str]
) -> UprobeSite:
    flags |= XP.SITE_EXIT
    if exit.borrowed:
        flags |= XP.SITE_BORROWED
    if exit.is_tail_call:
        flags |= XP.SITE_TAIL_CALL
    return UprobeSite(
        binary.offset(exit.address),
        flags,
        operands=((exit.destination, 8),) if exit.destination else (),
        within=tuple(
            range(part.start - exit.address, part.stop - exit.address) for part in exit.within
        ),
        cost_class=class_at(exit.address) if exit.is_tail_call else "exit",
    )


def _roles(site: UprobeSite) -> list[SiteRole]:
    """Returns what a site is for, in the words of the capture's header."""
    roles: list[SiteRole] = []
    if site.flags & XP.SITE_ENTRY:
        roles.append("entry")
    if site.flags & XP.SITE_URETPROBE:
        roles.append("uretprobe")
    elif site.flags & XP.SITE_EXIT:
        roles.append("indirect_tail_call" if site.flags & XP.SITE_TAIL_CALL else "exit")
    if site.flags & (XP.SITE_HANDOVER | XP.SITE_ARRIVAL):
        roles.append("direct_tail_call")
    return roles
