"""Which uprobes are in which process. None is ever in a process that is not recorded.

Where it can, a recording of children uses uprobes that they inherit. Any other uprobe is a link
that is scoped to one pid, and that a new child lacks until xprobe has heard of it.
"""

import errno
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import groupby

from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.ebpf.kernel import bpf as kernel
from xprobe.collectors.ebpf.kernel.btf import inheritance_layout
from xprobe.collectors.ebpf.kernel.program import Program, close_all
from xprobe.collectors.ebpf.probes.points import Point
from xprobe.collectors.ebpf.processes.inherited import InheritedUprobes
from xprobe.errors import Code, XprobeError
from xprobe.target.process.process import Process
from xprobe.text import listing

# These are not the fault of one instruction.
_GENERAL_FAILURES = (errno.EMFILE, errno.ENOMEM, errno.ESRCH)
_MOST_EVENTS_OF_ENDED = 4096
_PATIENCE_S, _BLOCKED_POLL_S = 0.2, 0.002


def refused(points: Sequence[Point], refusal: OSError) -> XprobeError:
    return XprobeError(
        Code.UNSUPPORTED_PROBE_SITE,
        f"The kernel refused to probe {listing([point.probe.name for point in points])}: "
        f"{refusal.strerror}.",
        ["Probe a neighbouring function or tracepoint, or fewer of them."],
    )


class Attachments:
    """`give_up` takes a point of a glob that the kernel refuses, and why."""

    def __init__(
        self, program: Program, inherits: bool, give_up: Callable[[Point, XprobeError], None]
    ) -> None:
        self._program, self._give_up = program, give_up
        self._points: list[Point] = []
        # The points that are not inherited, and by pid, those for which a process has links.
        self._scoped: list[Point] = []
        self._linked: dict[int, set[Point]] = {}
        self._inherited: InheritedUprobes | None = None
        # Why a new child lacks some of the points, if it does.
        self.why_not_inherited: str | None = None
        # When the latest trace event was added.
        self.added_ns = 0
        # How many there were when `add_while_held` last began.
        self._events_before = 0
        if inherits:
            self._start_inheriting()

    def add(self, points: Iterable[Point], processes: Sequence[Process]) -> None:
        """Takes on new points. Each process must then be given them with `complete`."""
        if not (new := [point for point in points if point.file]):
            return
        self._points += new
        if self._inherited and not self._inherited.has_room_for(new):
            self._stop_inheriting("Too many binaries were probed for children to inherit them all.")
        elif self._inherited:
            self._inherit_or_split(new, processes)
            return
        self._scoped += new

    def add_while_held(
        self, points: Sequence[Point], processes: Sequence[Process], if_blocked: Callable[[], None]
    ) -> None:
        """Does `add`, and if that is slow, calls `if_blocked` again and again until it is done.

        Trace events have one lock. A tool that is removing one holds it until every sleepable
        program has returned, and that includes those in which processes wait for us. So
        `if_blocked` must let them go, after `link_ahead`.
        """
        if not (points and self._inherited and kernel.uses_uprobe_multi()):
            self.add(points, processes)
            return
        for point in points:
            self._program.uprobes_of(point)  # so that only this thread stores sites
        control, self._events_before = self._program.control, len(self._inherited.events)
        with ThreadPoolExecutor(1) as worker:
            adding = worker.submit(self.add, points, processes)
            patience_s = _PATIENCE_S
            while not wait([adding], patience_s).done:
                # Each process that comes to the file is held, since it lacks an event.
                control.trace_events = max(control.trace_events, self._events_before + 1)
                if_blocked()
                patience_s = _BLOCKED_POLL_S
        control.trace_events = len(self._inherited.events)
        adding.result()

    def link_ahead(self, process: Process, points: Sequence[Point]) -> bool:
        """Gives a held process links of its own, which count in place of the events being added.

        Returns False, and does nothing, if it lacks earlier events too.
        """
        with self._program.members.editing(process.pid) as member:
            if member.trace_events < self._events_before:
                return False
            first_site = self._program.uprobes_of(points[0])[0][1].cookie
            member.first_own_site = member.first_own_site or first_site
        self._link(process, points)
        return True

    def complete(self, process: Process, may_lack_any: bool = False) -> None:
        """Gives a process what it lacks. With `may_lack_any`, it may have inherited nothing."""
        members = self._program.members
        with members.editing(process.pid) as member:
            has, first_own_site = 0 if may_lack_any else member.trace_events, member.first_own_site
        self._link(process, self._scoped)
        if first_own_site:
            self._link(process, self._points_from(first_own_site))
        if inherited := self._inherited:
            try:
                inherited.complete(process, has)
            except OSError as refusal:
                raise refused(self._points, refusal) from None
            with members.editing(process.pid) as member:
                member.trace_events, member.is_pinned = len(inherited.events), True

    def forget(self, pid: int) -> None:
        """The process has ended, or has lost its probes."""
        self.forget_links(pid)
        if self._inherited:
            self._inherited.forget(pid)

    def forget_links(self, pid: int) -> bool:
        """Returns whether it had any."""
        self._program.detach_uprobes(pid)
        return bool(self._linked.pop(pid, None))

    def bound_descriptors(self, processes: Iterable[Process]) -> None:
        """Closes the events of ended processes once there are many, after replacing all copies."""
        if (inherited := self._inherited) and len(inherited.of_ended) > _MOST_EVENTS_OF_ENDED:
            for process in processes:
                with suppress(XprobeError):
                    self.complete(process, may_lack_any=True)
            close_all(inherited.of_ended)
            inherited.of_ended, self.added_ns = [], host_monotonic_ns()

    def close(self) -> None:
        if self._inherited:
            self._inherited.close()
        self._inherited = None

    def _start_inheriting(self) -> None:
        if not inheritance_layout():
            self._stop_inheriting("Children inherit probes only on a kernel with BTF.")
            return
        try:
            self._inherited = InheritedUprobes(self._program)
        except (OSError, XprobeError):
            why = "Children inherit probes only if xprobe may write to tracefs, as root may."
            self._stop_inheriting(why)
        else:
            self._program.control.needs_pins = self._inherited.needs_pins

    def _stop_inheriting(self, why: str) -> None:
        self.why_not_inherited, self._program.control.children_lack_probes = why, True

    def _points_from(self, site: int) -> list[Point]:
        uprobes_of = self._program.uprobes_of
        return [point for point in self._points if uprobes_of(point)[0][1].cookie >= site]

    def _inherit_or_split(self, points: list[Point], processes: Sequence[Process]) -> None:
        assert self._inherited
        inherited, members = self._inherited, self._program.members
        before = len(inherited.events)
        try:
            is_added = inherited.add(points, processes)
        except OSError as refusal:
            for part in self._halves(points, refusal):
                self._inherit_or_split(part, processes)
            return
        if not is_added:
            self._scoped += points
            self._stop_inheriting("A binary was probed after all the known processes had ended.")
            return
        for process in processes:
            with members.editing(process.pid) as member:
                if member.trace_events == before:
                    member.trace_events = len(inherited.events)
        self._program.control.trace_events = len(inherited.events)
        self.added_ns = host_monotonic_ns()

    def _link(self, process: Process, points: Iterable[Point]) -> None:
        linked = self._linked.setdefault(process.pid, set())
        lacking = [point for point in points if point not in linked]
        linked.update(lacking)
        for _, group in groupby(lacking, lambda point: (point.file, point.program_name)):
            self._link_or_split(process, list(group))

    def _link_or_split(self, process: Process, points: list[Point]) -> None:
        try:
            self._program.attach_uprobes(points, process.pid)
        except OSError as refusal:
            process.require_alive()
            for part in self._halves(points, refusal):
                self._link_or_split(process, part)

    def _halves(self, points: list[Point], refusal: OSError) -> list[list[Point]]:
        """What to try next, since one refused instruction must not cost a glob its other ones."""
        if refusal.errno in _GENERAL_FAILURES:
            raise refused(points, refusal) from None
        if len(points) > 1:
            return [points[: len(points) // 2], points[len(points) // 2 :]]
        (point,) = points
        if not point.selectors or not all(each.name.is_glob for each in point.selectors):
            raise refused(points, refusal) from None
        self._give_up(point, refused(points, refusal))
        for kept in (self._points, self._scoped):
            if point in kept:
                kept.remove(point)
        return []
