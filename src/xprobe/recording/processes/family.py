"""Keeps the set of processes that one recording covers."""

import os
import resource
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from xprobe.collectors.bounded import Recent
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.session import Birth
from xprobe.errors import XprobeError
from xprobe.events import Model, ProcessRecord, ThreadRecord
from xprobe.recording.processes.descriptions import Describer
from xprobe.recording.processes.image_watch import ImageWatch
from xprobe.target.process.process import TICK_NS, Process
from xprobe.values.limits import MOST_GROUPS

_MOST_NAMED_THREADS = 1 << 14
# The pause after a look for new names is this many times its cost.
_PAUSE_FACTOR = 50


@dataclass
class Member:
    """Holds one living process of a family, with what watches it for changes."""

    process: Process
    images: ImageWatch
    describer: Describer


class Family:
    """Holds the targets and, if children are followed, their descendants.

    It never includes xprobe itself, which is a descendant when a program records itself. It also
    queues the `process` and `thread` records that describe its members in the capture.
    """

    def __init__(self, targets: Sequence[Process], follows_children: bool) -> None:
        self.targets, self.follows_children = list(targets), follows_children
        self.members: dict[int, Member] = {}
        self._records: list[Model] = []
        self._look_at = self._pause_s = 0.0
        # This has the rank of each process that was described lately, even if it has ended.
        self._ranks: Recent[int, int | None] = Recent()
        # These are the first processes that have a rank, as many as `--aggregate` has rows for.
        self.ranks: dict[int, int] = {}
        # This has the pid of each thread for which a collector has a better name than the kernel.
        self._named_by_program: Recent[int | None, int | None] = Recent(_MOST_NAMED_THREADS)
        if follows_children or len(targets) > 1:
            # Each process takes several descriptors.
            _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        for process in targets:
            self._join(process)
        self._add_descendants()

    def processes(self) -> list[Process]:
        return [member.process for member in self.members.values()]

    def ranks_by_pid(self) -> dict[int, int | None]:
        """Returns the rank of each process that has had one, and None for the other members."""
        return {**self.ranks, **{pid: self.ranks.get(pid) for pid in self.members}}

    def descendants(self) -> list[Process]:
        return [process for process in self.processes() if process not in self.targets]

    def first_living_target(self) -> Process:
        """Returns the first target that still runs, or the very first if all have ended."""
        return next((one for one in self.targets if not one.has_exited()), self.targets[0])

    def untracked_children(self) -> list[int]:
        """Returns the pids of the members' children that should be members and are not yet."""
        if not self.follows_children:
            return []
        children = (pid for process in self.processes() for pid in process.children())
        return [pid for pid in children if pid not in self.members and pid != os.getpid()]

    def add(self, pid: int, birth: Birth | None = None) -> Process | None:
        """Makes a process a member. Returns None if it has ended already."""
        with suppress(XprobeError):
            process = Process(pid)
            if not birth or _existed_at(process, birth.ts_ns):
                self._join(process)
                return process
        return None

    def remove_ended(self) -> list[int]:
        """Removes the members that have ended, and returns their pids."""
        ended = [process.pid for process in self.processes() if process.has_exited()]
        for pid in ended:
            del self.members[pid]
        return ended

    def note_parent(self, pid: int, parent: int) -> None:
        """Describes a child by its parent alone, if it ended before more could be read."""
        if pid not in self._ranks:
            member = self.members.get(parent)
            rank = member.describer.rank if member else self._ranks.get(parent)
            self._queue([ProcessRecord(pid=pid, parent=parent, rank=rank)])

    def on_metadata(self, record: Model) -> None:
        """Takes note of a record that a collector has written, so as not to contradict it."""
        if isinstance(record, ThreadRecord):
            member, tid = self.members.get(record.pid or 0), record.tid or 0
            # A collector may have no more than the kernel's name, where Python has a better one.
            if member and member.process.thread_name(tid) == record.name:
                member.describer.name_again(tid)
            else:
                self._named_by_program[record.tid] = record.pid
        elif isinstance(record, ProcessRecord):
            self._note_rank(record)

    def describe_all(self, rename: bool = False) -> None:
        for pid in self.members:
            self.describe(pid, rename)

    def describe_due(self) -> None:
        """Looks for new threads and names as often as is cheap, since a thread may end soon."""
        if time.monotonic() >= self._look_at:
            began = time.thread_time()
            for member in self.members.values():
                self._queue(member.describer.due_changes())
            pause_s = _PAUSE_FACTOR * (time.thread_time() - began)
            # One costly look, such as the first at a Python, must not hold up the next for long.
            self._pause_s = min(pause_s, 2 * self._pause_s + 0.02)
            self._look_at = time.monotonic() + self._pause_s

    def describe(self, pid: int, rename: bool = False) -> None:
        """Queues records for what has changed in a member. See `Describer.changes`."""
        self._queue(self.members[pid].describer.changes(rename))

    def take_records(self) -> list[Model]:
        """Returns the queued records, and empties the queue."""
        records, self._records = self._records, []
        return records

    def _add_descendants(self) -> None:
        while True:
            generation = [self.add(pid) for pid in self.untracked_children()]
            if not any(generation):
                return

    def _join(self, process: Process) -> None:
        describer = Describer(process, self._named_by_program)
        self.members[process.pid] = Member(process, ImageWatch(process), describer)
        self.describe(process.pid, rename=True)

    def _queue(self, records: list[Model]) -> None:
        self._records += records
        for record in records:
            if isinstance(record, ProcessRecord):
                self._note_rank(record)

    def _note_rank(self, record: ProcessRecord) -> None:
        self._ranks[record.pid] = record.rank
        if record.rank is not None and len(self.ranks) < MOST_GROUPS:
            self.ranks[record.pid] = record.rank


def _existed_at(process: Process, ts_ns: int) -> bool:
    """Says whether a process existed at a time. If xprobe lags, its pid may have been reused."""
    return process.age_ns() + TICK_NS >= host_monotonic_ns() - ts_ns
