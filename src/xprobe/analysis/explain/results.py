"""Defines what `explain` adds to a result."""

from typing import Any

from pydantic import Field

from xprobe.analysis.steps.phases.results import PhaseGrowth
from xprobe.events import Model

# The parts of a breakdown, in the order in which they are shown.
PARTS = (
    "on_cpu",
    "run_queue",
    "throttled",
    "gc",
    "gil",
    "io",
    "lock",
    "sleep",
    "awaiting",
    "loop_blocked",
    "queued",
    "page_fault",
    "gpu_wait",
    "unknown",
)
# A phase that grew is named if it has this share of the time lost.
_NOTABLE_PHASE = 0.05


class Detail(Model):
    """Holds time in one part that can be put down to something, such as a file or a thread."""

    part: str
    what: str
    ns: int


class Finding(Model):
    """Gives one part's share, from 0 to 1, of the time by which slow instances exceed the typical.

    If none is slow, it is the part's share of the typical instance, and `excess_ns` is 0.
    """

    part: str
    share: float
    # For work that grew, it includes the waits for a CPU that came with that.
    excess_ns: int
    # How many instances it is drawn from, and the part's own time in each of them on average.
    instances: int
    mean_ns: int
    # What grew within it, most first.
    details: list[Detail]
    text: str


class Link(Model):
    """Describes one thread or task on the way from an instance to its root cause."""

    pid: int
    tid: int
    # These are the names of the thread, and of the task if it is one.
    thread: str | None
    task: str | None
    rank: int | None
    # It spent `ns` in this part while the link before it waited.
    part: str
    ns: int
    # This says more about the part, such as a syscall and its file, or why it is unknown.
    what: str
    # These are the names of the functions in which it spent that time, innermost first.
    stack: list[str]
    # This is where it was as it ended the wait of the link before it.
    wake_stack: list[str] | None = None
    # For the last link, these say what ended its own wait, and name a process that was not
    # recorded.
    woken_by: str | None = None
    waker_pid: int | None = None
    waker_name: str | None = None
    # These flags would record that process too.
    include_with: list[str] | None = None


class Example(Model):
    """Identifies one instance of a group, so that it can be found in logs."""

    time: str | None
    pid: int
    tid: int
    start_ns: int
    latency_ns: int
    values: dict[str, Any] | None = None


class Group(Model):
    """Holds the slow instances that have one root cause."""

    count: int
    excess_ns: int
    # These are the part and the stack of the root cause.
    part: str
    stack: list[str]
    text: str
    # This is the usual chain of these instances, and then come the slowest few of them.
    chain: list[Link]
    slowest: list[Example]

    @property
    def is_telling(self) -> bool:
        """Says whether anything is known of its cause."""
        return self.part != "unknown" or len(self.chain) > 1


class Verdict(Model):
    """Holds the conclusion of `explain` about one measurement."""

    text: str
    # The instances differ by no more than jitter.
    steady: bool
    slow_instances: int
    excess_ns: int
    # These are the slow instances by their root cause, with the most time lost first.
    groups: list[Group] = Field(default_factory=list)
    # If none is slow, this is the root cause of the typical instance's largest part.
    usual_cause: str | None = None
    # For steps, these are the slow ones by the phase that grew most.
    phases: list[PhaseGrowth] | None = None
    findings: list[Finding]
    # Where there is GPU work: by how much it was more idle, and what the host did meanwhile.
    gpu_idle: Finding | None = None
    next_command: str | None

    @property
    def remarks(self) -> list[str]:
        """Returns the sentences that follow `text`, without their full stops."""
        remarks = [
            growth.text
            for growth in self.phases or ()
            if growth.compilations or growth.excess_ns >= _NOTABLE_PHASE * self.excess_ns
        ]
        return [*remarks, f"Most of that: {self.usual_cause}"] if self.usual_cause else remarks

    @property
    def telling_groups(self) -> list[Group]:
        """Returns the groups, or none if every cause is unknown, which `text` says already."""
        return self.groups if any(group.is_telling for group in self.groups) else []
