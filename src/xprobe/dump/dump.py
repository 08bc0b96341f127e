"""Implements `dump`: reads the threads of some processes, their waits, and any deadlock."""

import os
from collections.abc import Sequence
from contextlib import closing

from xprobe.dump.deadlocks import Waiter, find_deadlocks
from xprobe.dump.descriptors import PipeEnds
from xprobe.dump.python_locks import PythonLocks
from xprobe.dump.reasons import Reason, View
from xprobe.dump.registers import RegisterReader
from xprobe.dump.results import DumpedProcess, DumpedThread, DumpResult, Wait
from xprobe.dump.stacks import Sighting, StackReader
from xprobe.dump.subjects import Subject
from xprobe.dump.waits import Waits
from xprobe.errors import XprobeError
from xprobe.events import Notice
from xprobe.masking import mask_command, mask_text
from xprobe.merged_notices import merge_own_notices
from xprobe.notices import NoticeCode
from xprobe.target.process.identity import process_record
from xprobe.target.runtimes.python_threads import PythonThreads
from xprobe.target.runtimes.thread_names import ThreadNames
from xprobe.text import counted, valid_unicode

_UNKNOWN = "[unknown]"


def dump(pids: Sequence[int], children: bool = False, start_time: int | None = None) -> DumpResult:
    """Describes every thread of the processes, and with `children` of their descendants too."""
    targets = [Subject(pid, start_time) for pid in dict.fromkeys(pids)]
    descendants = [pid for target in targets if children for pid in target.descendants()]
    with closing(RegisterReader()) as registers:
        dumper = _Dumper(registers)
        for target in targets:
            dumper.add(target)
        for pid in dict.fromkeys(descendants):
            if pid not in (*pids, os.getpid()):
                dumper.add_if_readable(pid)
        return dumper.result()


def dump_what_remains(pids: Sequence[int]) -> DumpResult:
    """Is like `dump`, but leaves out any process that has ended or cannot be read."""
    with closing(RegisterReader()) as registers:
        dumper = _Dumper(registers)
        for pid in pids:
            dumper.add_if_readable(pid)
        return dumper.result()


class _Dumper:
    """Gathers the threads of one process after another."""

    def __init__(self, registers: RegisterReader) -> None:
        self._registers, self._pipes = registers, PipeEnds()
        self._processes: list[DumpedProcess] = []
        self._threads: list[DumpedThread] = []
        self._waiters: dict[int, Waiter] = {}
        self._warnings: list[Notice] = []
        self._lacked_registers = False
        self._sampling_failure: OSError | None = None

    def add(self, subject: Subject) -> None:
        with subject.reading(), closing(StackReader(subject, self._registers)) as reader:
            sightings = {sighting.tid: sighting for sighting in reader.read()}
            reasons = self._reasons(subject, reader, sightings)
            names = ThreadNames(subject).read(sightings)
            command, runtime = subject.command(), process_record(subject).runtime
        self._lacked_registers |= reader.lacked_registers
        self._sampling_failure = self._sampling_failure or reader.sampling_failure
        pid = subject.leader
        self._processes.append(
            DumpedProcess(pid=pid, command=mask_command(command), runtime=runtime)
        )
        for tid, sighting in sightings.items():
            self._threads.append(_thread(pid, sighting, names.get(tid), reasons[tid]))
            if reason := reasons[tid]:
                self._waiters[tid] = Waiter(pid, sighting, reason)

    def add_if_readable(self, pid: int) -> None:
        """Adds a process if it can be read. One that has ended is left out silently."""
        try:
            self.add(Subject(pid))
        except XprobeError as error:
            if not error.is_target_gone:
                message = f"Process {pid} is left out. {error.message}"
                self._warnings.append(Notice(code=NoticeCode.PROCESS_LEFT_OUT, message=message))

    def result(self) -> DumpResult:
        return DumpResult(
            deadlocks=find_deadlocks(self._waiters),
            processes=self._processes,
            threads=self._threads,
            warnings=merge_own_notices(self._warnings, {}) + self._stack_warnings(),
        )

    def _reasons(
        self, subject: Subject, reader: StackReader, sightings: dict[int, Sighting]
    ) -> dict[int, Reason | None]:
        """Returns what each thread waits for. It may replace a sighting by a more telling one."""
        living = (one for one in sightings.values() if one.status.state != "zombie")
        view = View(subject, subject.leader, {one.status.own_tid: one.tid for one in living})
        threads = PythonThreads(subject)
        with threads.reading() as objects:
            python = PythonLocks(view, threads, objects) if objects else None
            waits = Waits(view, python, self._pipes)
            reasons = {tid: waits.reason(sighting) for tid, sighting in sightings.items()}
            # A thread that waits for the GIL wakes every few milliseconds, and so may have been
            # caught running. If it has a lock that another wants, that would hide a deadlock.
            locks = (one for one in reasons.values() if one and one.kind == "lock")
            holders = {one.holder.tid for one in locks if one.holder} if python else set()
            for tid in [tid for tid in sightings if tid in holders and sightings[tid].is_running]:
                asleep = reader.catch_asleep(tid)
                if asleep and (reason := waits.reason(asleep)) and reason.kind == "gil":
                    sightings[tid], reasons[tid] = asleep, reason
        return reasons

    def _stack_warnings(self) -> list[Notice]:
        messages = []
        living = [thread for thread in self._threads if thread.state != "zombie"]
        if self._lacked_registers and (cut := sum(one.cut_off for one in living if one.stack)):
            messages.append(
                f"{counted(cut, 'stack')} cut off. Unwinding may need registers that only eBPF can "
                "read: run as root, on a kernel with BTF."
            )
        if missed := sum(not thread.stack for thread in living):
            failure = self._sampling_failure
            why = (
                f"perf events failed ({failure.strerror}). They need root or CAP_PERFMON"
                if failure
                else "none of the samples caught them. Try again"
            )
            messages.append(f"No stack for {counted(missed, 'running thread')}: {why}.")
        return [Notice(code=NoticeCode.STACKS_INCOMPLETE, message=text) for text in messages]


def _thread(pid: int, sighting: Sighting, name: str | None, reason: Reason | None) -> DumpedThread:
    stack, wait, holder = sighting.stack, None, reason.holder if reason else None
    if reason and sighting.blocked:
        text = mask_text(valid_unicode(reason.text))
        wait = Wait(kind=reason.kind, text=text, syscall=sighting.blocked.syscall)
    return DumpedThread(
        pid=pid,
        tid=sighting.tid,
        name=name and mask_text(name),
        state=sighting.status.state,
        stack=[frame.name or _UNKNOWN for frame in stack.frames],
        frames=list(stack.frames),
        cut_off=stack.cut_off,
        has_gaps=stack.has_gaps,
        wait=wait,
        waits_for=holder.tid if holder else None,
        waits_for_pid=holder.pid if holder else None,
    )
