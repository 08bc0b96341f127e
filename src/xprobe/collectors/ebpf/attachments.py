"""Which uprobes are in which process. Each is scoped to one pid, and none is inherited."""

import errno
from collections.abc import Callable, Iterable
from itertools import groupby

from xprobe.collectors.ebpf.points import Point
from xprobe.collectors.ebpf.program import Program
from xprobe.errors import Code, XprobeError
from xprobe.target.process import Process
from xprobe.text import listing


def refused(points: list[Point], refusal: OSError) -> XprobeError:
    return XprobeError(
        Code.UNSUPPORTED_PROBE_SITE,
        f"The kernel refused to probe {listing([point.probe.name for point in points])}: "
        f"{refusal.strerror}.",
        ["Probe a neighbouring function or tracepoint, or fewer of them."],
    )


class Attachments:
    """`give_up` takes a point of a glob that the kernel refuses, and why."""

    def __init__(self, program: Program, give_up: Callable[[Point, XprobeError], None]) -> None:
        self._program, self._give_up = program, give_up
        self._attached: dict[int, set[Point]] = {}

    def attach(self, process: Process, points: Iterable[Point]) -> None:
        """Those of `points` that are uprobes, and that it lacks."""
        attached = self._attached.setdefault(process.pid, set())
        lacking = [point for point in points if point.file and point not in attached]
        attached.update(lacking)
        for _, group in groupby(lacking, lambda point: (point.file, point.probe.kind)):
            self._attach_or_split(process, list(group))

    def detach(self, pid: int) -> None:
        self._attached.pop(pid, None)
        self._program.detach_uprobes(pid)

    def _attach_or_split(self, process: Process, points: list[Point]) -> None:
        """One instruction that the kernel refuses must not cost a glob its other functions."""
        try:
            self._program.attach_uprobes(points, process.pid)
        except OSError as refusal:
            process.require_alive()
            if refusal.errno in (errno.EMFILE, errno.ENOMEM, errno.ESRCH):
                raise refused(points, refusal) from None
            if len(points) > 1:
                self._attach_or_split(process, points[: len(points) // 2])
                self._attach_or_split(process, points[len(points) // 2 :])
            elif points[0].selectors and all(each.name.is_glob for each in points[0].selectors):
                self._give_up(points[0], refused(points, refusal))
            else:
                raise refused(points, refusal) from None
