"""Runs the eBPF checks of `xprobe doctor`. Each tries its feature on xprobe's own process."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from xprobe.collectors.bpf import bpf
from xprobe.collectors.bpf.bcc_loader import bcc_version, load_bcc
from xprobe.collectors.ebpf import EbpfCollector
from xprobe.collectors.ebpf.drain import library
from xprobe.collectors.ebpf.session import EbpfSession
from xprobe.collectors.protocol import Check, Request
from xprobe.collectors.registry import attempted_check, blamed_on, failed_check
from xprobe.errors import XprobeError
from xprobe.native import DRAIN_LIBRARY
from xprobe.notices import NoticeCode
from xprobe.selectors import parse_selector
from xprobe.target.process.images import mapped_images
from xprobe.target.process.process import Process
from xprobe.text import counted, listing
from xprobe.units import format_duration

_FUNCTION = f"uprobe:{DRAIN_LIBRARY}:xp_empty_emulated_uretprobe"


def checks(process: Process | None) -> Iterator[Check]:
    """Yields the checks of this host, and then those of `process`, if one is given."""
    yield _attempt("ebpf.bcc", _bcc)
    yield _attempt("ebpf.permission", _permission)
    yield _attempt("ebpf.uprobes", _uprobes)
    yield _attempt("ebpf.syscalls", lambda: _armed("syscall:getpid"))
    yield _attempt("ebpf.tracepoints", lambda: _armed("tracepoint:sched:sched_process_exit"))
    yield _attempt("ebpf.scheduling", lambda: _armed("sched:off_cpu", "sched:page_fault"))
    yield _attempt("ebpf.requests", lambda: _armed("net:request"))
    yield _explain()
    if process:
        yield _attempt("target.images", lambda: _images(process))
        yield _seccomp(process)


def _attempt(name: str, trial: Callable[[], str]) -> Check:
    """Runs a trial, which returns the check's detail or raises."""
    return attempted_check(name, blamed_on("ebpf")(trial))


def _bcc() -> str:
    return f"bcc {bcc_version()} in {Path(load_bcc().__path__[0]).parent}"


def _permission() -> str:
    bpf.require_bpf()
    return "eBPF tracing programs load"


def _uprobes() -> str:
    library()
    outcome = _armed(_FUNCTION)
    backend = "uprobe_multi links" if bpf.uses_uprobe_multi() else "perf events"
    return f"functions and USDT, through {backend}: {outcome}"


def _armed(*texts: str) -> str:
    """Arms these selectors on xprobe itself, and describes the outcome."""
    selectors = [*map(parse_selector, texts)]
    request = replace(Request.of(Process(os.getpid()), selectors, aggregate=True), children=True)
    with _session(request) as session:
        session.load_all_programs()
        cost = session.probes()[0].probe_cost_ns
    return "a probe attached" + (f", and adds {format_duration(cost)} to a span" if cost else "")


def _explain() -> Check:
    """Arms what `xprobe explain` would for a function, with a ring of the usual size."""
    name, myself = "ebpf.explain", Process(os.getpid())
    try:
        with blamed_on("ebpf"):
            library()
            request = Request.of(myself, [parse_selector(_FUNCTION)])
            texts = EbpfCollector().context(myself, request.options)
            context = [replace(parse_selector(text), is_context=True) for text in texts]
            request = replace(request, selectors=[*request.selectors, *context])
            with _session(request) as session:
                lacking = [
                    notice for notice in session.warnings() if notice.code == NoticeCode.LEFT_OUT
                ]
    except XprobeError as error:
        return failed_check(name, error)
    if lacking:
        parts = listing([notice.selector or "file names" for notice in lacking])
        detail = f"explain runs without {parts}"
        return Check(name=name, status="restricted", detail=detail, hint=lacking[0].message)
    detail = f"its context loads: {', '.join(texts)}, and file names"
    return Check(name=name, status="available", detail=detail)


@contextmanager
def _session(request: Request) -> Iterator[EbpfSession]:
    session = EbpfSession(request)
    try:
        session.arm()
        yield session
    finally:
        session.close()


def _images(process: Process) -> str:
    """Reads each file that the process has mapped, and describes the outcome."""
    images = mapped_images(process)
    deleted = [image.label for image in images if image.deleted]
    for image in images:
        try:
            _ = image.elf
        except XprobeError as error:
            if error.is_about_access:
                raise
    replaced = f"; deleted or replaced on disk: {listing(deleted)}" if deleted else ""
    return f"{counted(len(images), 'mapped image')} can be read{replaced}"


def _seccomp(process: Process) -> Check:
    """Says whether a seccomp filter keeps uretprobes out of the process."""
    if not process.has_seccomp_filter():
        return Check(name="target.uretprobe", status="available", detail="no seccomp filter")
    return Check(
        name="target.uretprobe",
        status="restricted",
        detail="The target has a seccomp filter, so returns are probed at their exit sites.",
        hint="Nothing needs fixing. Do not pass --uretprobe.",
    )
