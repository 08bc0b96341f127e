"""Defines what `explain` adds to a result."""

from xprobe.events import Model

# The parts of a breakdown, in the order in which they are shown.
PARTS = (
    "on_cpu",
    "run_queue",
    "gc",
    "gil",
    "io",
    "lock",
    "sleep",
    "page_fault",
    "gpu_wait",
    "unknown",
)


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


class Verdict(Model):
    """Holds the conclusion of `explain` about one measurement."""

    text: str
    # The instances differ by no more than jitter.
    steady: bool
    slow_instances: int
    excess_ns: int
    findings: list[Finding]
    # Where there is GPU work: by how much it was more idle, and what the host did meanwhile.
    gpu_idle: Finding | None = None
    next_command: str | None
