"""Accounts for the time in which code may have run without its probes, or was held."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from xprobe.collectors.clock import host_monotonic_ns
from xprobe.events import Notice
from xprobe.missed import OTHER_PROCESSES, MissedLog
from xprobe.notices import NoticeCode
from xprobe.text import counted, listing
from xprobe.units import format_duration


def probed_after_loading(files: Iterable[str]) -> Notice:
    """Returns the warning for files that xprobe has just probed in a running process."""
    return _late_files_notice(files, "was probed a moment after it was loaded")


def _late_files_notice(files: Iterable[str], what_happened: str) -> Notice:
    names = sorted(set(files))
    message = (
        f"{listing(names)} {what_happened}, so its first calls may be missing, and all those of a "
        "brief process. A binary that is named by its path is probed beforehand."
    )
    return Notice(code=NoticeCode.PROBED_LATE, message=message, names=names)


@dataclass
class CoverageGaps:
    """Collects the gaps: times in which a process or a file may have lacked its uprobes."""

    # The selectors that need uprobes in each process.
    selectors: list[str] = field(default_factory=list)
    # How many processes may have lacked probes, for how long in all, and why.
    processes: int = 0
    total_ns: int = 0
    reasons: set[str] = field(default_factory=set)
    # The names of the files that may have run before they were probed.
    late_files: set[str] = field(default_factory=set)
    # The intervals behind `processes`, and those behind `late_files`.
    log: MissedLog = field(default_factory=MissedLog)
    late_loads: MissedLog = field(default_factory=MissedLog)

    def add(self, processes: int, total_ns: int, pid: int = OTHER_PROCESSES) -> None:
        """Counts a gap that has just ended, in one process or in several together."""
        self.processes += processes
        self.total_ns += total_ns
        now_ns = host_monotonic_ns()
        self.log.add(pid, self.selectors, now_ns - total_ns, now_ns)

    def add_late_file(self, name: str, pid: int, loaded_ns: int) -> None:
        """Counts a file that has been without probes from `loaded_ns` until now."""
        self.late_files.add(name)
        self.late_loads.add(pid, self.selectors, loaded_ns, host_monotonic_ns())

    def reset(self) -> None:
        """Forgets the processes' gaps so far. Late files are kept."""
        self.processes, self.total_ns, self.log = 0, 0, MissedLog()
        self.reasons.clear()

    def warnings(self) -> list[Notice]:
        notices = []
        if self.processes:
            who = "1 process" if self.processes == 1 else f"{self.processes:,} processes"
            message = (
                f"{who} may have run without function and USDT probes, for "
                f"{format_duration(self.total_ns)} in all. Calls in that time may be missing."
            )
            message = " ".join([message, *sorted(self.reasons)])
            notices.append(Notice(code=NoticeCode.PROBED_LATE, message=message))
        if self.late_files:
            notices.append(
                _late_files_notice(self.late_files, "may have run before xprobe could probe it")
            )
        return notices


@dataclass
class HoldTimes:
    """Adds up how long hold.c paused the launched command, and other processes."""

    command_ns: int = 0
    # The part of `command_ns` during which other probes were recording.
    command_in_spans_ns: int = 0
    # How many times other processes were held, and for how long in all.
    others: int = 0
    others_ns: int = 0

    def warnings(self) -> list[Notice]:
        remedy = (
            "A latency that spans such a hold includes it. A binary that is named by its path "
            "needs no hold."
        )
        notices = []
        if self.command_in_spans_ns:
            message = (
                f"The command was held for {format_duration(self.command_in_spans_ns)} in all, to "
                f"probe binaries as it loaded them. {remedy}"
            )
            notices.append(Notice(code=NoticeCode.COMMAND_HELD, message=message))
        if self.others:
            message = (
                f"Processes were held {counted(self.others, 'time')}, for "
                f"{format_duration(self.others_ns)} in all, to probe binaries as they first "
                f"loaded them. {remedy}"
            )
            notices.append(Notice(code=NoticeCode.CHILDREN_HELD, message=message))
        return notices
