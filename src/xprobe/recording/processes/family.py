"""The processes of one recording, and the records that describe them."""

import os
import resource
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from xprobe.collectors.bounded import Recent
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.protocol import Birth
from xprobe.errors import XprobeError
from xprobe.events import Model, ProcessRecord, ThreadRecord
from xprobe.recording.processes.identity import Census
from xprobe.recording.processes.image_watch import ImageWatch
from xprobe.target.process.process import TICK_NS, Process

_MOST_NAMED_THREADS = 1 << 14


@dataclass
class Member:
    process: Process
    images: ImageWatch
    census: Census


class Family:
    """The targets and, if `follows`, their descendants. Never xprobe itself, which may be one."""

    def __init__(self, targets: Sequence[Process], follows: bool) -> None:
        self.targets, self.follows = list(targets), follows
        self.members: dict[int, Member] = {}
        self._records: list[Model] = []
        # Of those that a record describes. A member's is in its census, however old it is.
        self._ranks: Recent[int, int | None] = Recent()
        # Threads for which a collector has given a better name than the kernel's, with their pids.
        self._named_by_program: Recent[int | None, int | None] = Recent(_MOST_NAMED_THREADS)
        if follows or len(targets) > 1:
            _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        for process in targets:
            self._join(process)
        while any([self.add(pid) for pid in self.strangers()]):  # noqa: C419
            pass

    def processes(self) -> list[Process]:
        return [each.process for each in self.members.values()]

    def first_living_target(self) -> Process:
        """Or else the first."""
        return next((each for each in self.targets if not each.has_exited()), self.targets[0])

    def descendants(self) -> list[Process]:
        return [each for each in self.processes() if each not in self.targets]

    def strangers(self) -> list[int]:
        """Children of members that are none themselves."""
        children = (pid for each in self.processes() if self.follows for pid in each.children())
        return [pid for pid in children if pid not in self.members and pid != os.getpid()]

    def add(self, pid: int, birth: Birth | None = None) -> Process | None:
        """None if it has ended already."""
        with suppress(XprobeError):
            process = Process(pid)
            if not birth or _existed_at(process, birth.ts_ns):
                self._join(process)
                return process
        return None

    def note_descent(self, pid: int, parent: int) -> None:
        """Describes a child by its parent alone, if it ended before more could be read."""
        if pid not in self._ranks:
            member = self.members.get(parent)
            rank = member.census.rank if member else self._ranks.get(parent)
            self._note([ProcessRecord(pid=pid, parent=parent, rank=rank)])

    def remove_ended(self) -> list[int]:
        ended = [each.pid for each in self.processes() if each.has_exited()]
        for pid in ended:
            del self.members[pid]
        return ended

    def hear(self, record: Model) -> None:
        """Of a record that a collector has written."""
        if isinstance(record, ThreadRecord):
            self._named_by_program[record.tid] = record.pid
        elif isinstance(record, ProcessRecord):
            self._ranks[record.pid] = record.rank

    def describe(self, pid: int, rename: bool = False) -> None:
        self._note(self.members[pid].census.changes(rename))

    def take_records(self) -> list[Model]:
        records, self._records = self._records, []
        return records

    def _join(self, process: Process) -> None:
        census = Census(process, self._named_by_program)
        self.members[process.pid] = Member(process, ImageWatch(process), census)
        self.describe(process.pid)

    def _note(self, records: list[Model]) -> None:
        self._records += records
        for record in records:
            if isinstance(record, ProcessRecord):
                self._ranks[record.pid] = record.rank


def _existed_at(process: Process, ts_ns: int) -> bool:
    """If xprobe has fallen far behind, a child's pid may be a stranger's by now."""
    return process.age_ns() + TICK_NS >= host_monotonic_ns() - ts_ns
