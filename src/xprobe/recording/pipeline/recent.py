"""Keeps the latest events in bounded memory, and makes a capture of any stretch of them."""

import json
import os
import uuid
from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass

from xprobe.capture.writing.writer import CaptureWriter
from xprobe.collectors.batch import Batch, kind_number
from xprobe.collectors.bounded import Recent
from xprobe.collectors.clock import clock_pair, host_monotonic_ns
from xprobe.events import (
    RECORD_MODELS,
    BlockedRecord,
    ClockPair,
    Footer,
    Header,
    Loss,
    Missed,
    Model,
    ProcessRecord,
    ResourceRecord,
    StackRecord,
    ThreadRecord,
)
from xprobe.missed import within
from xprobe.recording.pipeline.backlog import Backlog
from xprobe.recording.pipeline.items import Actor, Item

KEPT_NS = 60 * 10**9
# A recorder that drains seldom has large batches, and a block should hold several.
_BLOCK_BYTES = 1 << 20
_MOST_THREADS = 1 << 14
_MOST_OTHER_RECORDS = 4096


@dataclass(frozen=True)
class Excerpt:
    """Holds a capture of all that happened between two times, as pieces to be joined."""

    first_ns: int
    last_ns: int
    pieces: list[bytes]

    @property
    def size(self) -> int:
        return sum(map(len, self.pieces))


class RecentCapture(CaptureWriter):
    """Stands in for a capture. `add` takes the events, and `write` the other records."""

    def __init__(self) -> None:
        super().__init__(os.open(os.devnull, os.O_WRONLY), os.devnull)
        self._backlog = Backlog(_BLOCK_BYTES)
        self.processes: Recent[int, ProcessRecord] = Recent()
        self.threads: Recent[int | None, ThreadRecord] = Recent(_MOST_THREADS)
        self._resources: deque[ResourceRecord] = deque(maxlen=_MOST_OTHER_RECORDS)
        self._blocked: deque[BlockedRecord] = deque(maxlen=_MOST_OTHER_RECORDS)
        self._losses: deque[Loss] = deque()

    def add(self, batch: Batch) -> None:
        self._backlog.add(batch)

    def write(self, lines: bytes) -> None:
        for line in lines.splitlines():
            self._keep(RECORD_MODELS[json.loads(line)["kind"]].model_validate_json(line))

    def flush(self) -> None:
        """Forgets what is too old to be wanted."""
        too_old_ns = host_monotonic_ns() - KEPT_NS
        self._backlog.forget_until(too_old_ns)
        while self._losses and (self._losses[0].ts_ns or 0) < too_old_ns:
            self._losses.popleft()

    def whole_since_ns(self) -> int:
        """Returns the time from which every event and every loss is still here."""
        return max(self._backlog.forgotten_until_ns + 1, host_monotonic_ns() - KEPT_NS)

    def time_of_latest(self, most_bytes: int, until_ns: int) -> int:
        """Returns the time from which about so many bytes of events lead up to another time."""
        return self._backlog.time_of_latest(most_bytes, until_ns)

    def excerpt(
        self, first_ns: int, last_ns: int, header: Header, footer: Footer, pids: Collection[int]
    ) -> Excerpt:
        """Returns a capture of a time, or of as much of it as is still here.

        `footer` has the probes and the warnings so far, and `pids` the living processes.
        """
        first_ns = max(first_ns, self.whole_since_ns(), header.clock_pairs[0].monotonic_ns)
        last_ns = max(last_ns, first_ns)
        earlier = [item for pid in pids for item in self._under_way(pid, first_ns, last_ns)]
        batches = list(self._backlog.between(first_ns, last_ns, earlier))
        start_ns = min((item.start_ns for item in earlier), default=first_ns)
        # A loss is noted after it has happened, so a later one may be of this time too.
        losses = [loss for loss in self._losses if (loss.ts_ns or 0) >= first_ns]
        dropped: Counter[str] = Counter()
        for loss in losses:
            dropped[loss.collector] += loss.count
        opening = {
            "capture_id": str(uuid.uuid4()),
            "start_ns": start_ns,
            "clock_pairs": [_clocks_at(first_ns)],
        }
        # What was under way as the excerpt begins has no context from before then.
        uncut = [
            Missed(pid=pid, selectors=header.context, start_ns=start_ns, end_ns=first_ns)
            for pid in pids
            if header.context
        ]
        closing = Footer(
            events=sum(map(len, batches)),
            dropped=dict(dropped),
            stop_reason="excerpt",
            end_ns=last_ns,
            missed=within(footer.missed, first_ns, last_ns),
            missed_context=within([*uncut, *(footer.missed_context or ())], start_ns, last_ns),
            probes=footer.probes,
            warnings=footer.warnings,
        )
        records = [header.model_copy(update=opening), *self._describing(batches, pids)]
        records += [
            one for one in self._blocked if one.end_ns > first_ns and one.start_ns < last_ns
        ]
        pieces = [record.line() for record in records] + [batch.lines for batch in batches]
        return Excerpt(first_ns, last_ns, pieces + [record.line() for record in (*losses, closing)])

    def _keep(self, record: Model) -> None:
        if isinstance(record, ProcessRecord):
            self.processes[record.pid] = record
        elif isinstance(record, ThreadRecord):
            self.threads[record.tid] = record
        elif isinstance(record, ResourceRecord):
            self._resources.append(record)
        elif isinstance(record, BlockedRecord):
            self._blocked.append(record)
        elif isinstance(record, Loss):
            self._losses.append(record)

    def _under_way(self, pid: int, first_ns: int, last_ns: int) -> list[Item]:
        """Returns a process's spans that began before a time and ended in it, with their samples.

        Without those, nothing would show where a thread was that had been asleep for long.
        """
        found = self._backlog.find(Actor(pid), first_ns, first_ns)
        spans = [item for item in found if item.start_ns < first_ns and item.end_ns <= last_ns]
        sched, sample = kind_number("sched"), kind_number("sample")
        samples = [
            item
            for wait in spans
            if wait.kind == sched
            for item in self._backlog.find(Actor(pid, wait.tid), wait.start_ns, first_ns, sample)
        ]
        return spans + samples

    def _describing(self, batches: list[Batch], pids: Collection[int]) -> list[Model]:
        """Returns the records of the processes, the threads and the stacks of some events."""
        all_pids, tids = set(pids), set(pids)
        stacks: dict[int, StackRecord] = {}
        for batch in batches:
            all_pids.update(batch.column("pid"))
            tids.update(batch.column("tid"))
            named = batch.stacks.keys() & set(batch.column("stack"))
            stacks |= {number: batch.stacks[number] for number in named}
        return [
            *(self.processes[pid] for pid in all_pids if pid in self.processes),
            *(self.threads[tid] for tid in tids if tid in self.threads),
            *(resource for resource in self._resources if resource.pid in all_pids),
            *stacks.values(),
        ]


def _clocks_at(ts_ns: int) -> ClockPair:
    now = clock_pair()
    return ClockPair(monotonic_ns=ts_ns, realtime_ns=now.realtime_ns - (now.monotonic_ns - ts_ns))
