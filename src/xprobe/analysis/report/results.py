"""Defines what the HTML report shows. Each list has its most important items first."""

from dataclasses import dataclass

from pydantic import Field

from xprobe.analysis.explain.results import Finding
from xprobe.analysis.measure.results import Instance, MeasureResult, Straggler
from xprobe.analysis.steps.phases.results import Compilation
from xprobe.events import Model


class Recording(Model):
    """Describes where one source came from, and how its recording ended."""

    file: str
    host: str | None
    command: str | None
    selectors: str | None
    imported_from: str | None
    duration_ns: int | None
    stop_reason: str | None
    dropped: int
    complete: bool


class Timeline(Model):
    """Holds latencies on one clock of one host. Times count from the first start on that clock."""

    label: str
    # This numbers the host and the clock. Times with the same number can be compared.
    clock: int
    length_ns: int
    # For each slice of time: when its slowest began, then its count, min, median and max.
    slices: list[tuple[int, int, int, int, int]]


class Charts(Model):
    # Counts in buckets from the min to the max, of equal width in asinh(nanoseconds).
    histogram: list[int]
    # The timelines with the highest spikes, out of `timeline_count`.
    timelines: list[Timeline] = Field(default_factory=list)
    timeline_count: int = 0


class RankFigures(Model):
    rank: int | None
    count: int
    p50: int
    p99: int
    max: int
    total: int


class RowLabel(Model):
    # No other row of its kind has this name, unless `--by` split them.
    short_name: str
    # With these flags, quoted for a shell, `xprobe measure` gives the row.
    flags: str | None


class RootCause(Model):
    """Words one of a verdict's groups."""

    count: int
    excess_ns: int
    part: str
    text: str


class Judgement(Model):
    """Holds the verdict on one row, as `explain` prints it."""

    text: str
    slow_instances: int
    # These sentences name the phases that grew, and the root of the usual time.
    remarks: list[str]
    causes: list[RootCause]
    # These add up the causes that are not listed.
    other_count: int
    other_ns: int
    findings: list[Finding]
    # The findings add to the root causes, so the conclusion has them too.
    needs_findings: bool
    typical_ns: dict[str, int] | None
    next_command: str | None


class ListedInstance(Instance):
    """Adds to an instance what places it in the page."""

    # The slowest of its row has the place 1.
    place: int
    # These are as in a `Timeline`.
    clock: int
    at_ns: int
    rank: int | None = None
    step: int | None = None
    # This is the index of its root cause in the row's `Judgement`, where that is known.
    root_cause: int | None = None
    # This words its own chain.
    why: str | None = None


# A bar has its start within the instance, its length, its colour, the index of its text, and how
# many hundredths of it are filled.
Bar = tuple[int, int, str, int, int]


class DrawnLane(Model):
    """Holds what one thread, task or stream did during an instance."""

    title: str
    remark: str | None = None
    # A thread or a task has a bar for each of its states, if they are known. A stream has its work.
    bars: list[Bar] = Field(default_factory=list)
    # These are a thread's spans, by their depth.
    spans: list[list[Bar]] = Field(default_factory=list)


class Lanes(Model):
    """Holds the timeline of one instance of one row. Both are given by their index."""

    row: int
    instance: int
    lanes: list[DrawnLane]
    texts: list[str]
    # Each has a time, and the indexes of the lane that woke another and of that other.
    wakeups: list[tuple[int, int, int]]
    # Anything briefer has no bar of its own.
    least_ns: int


class ValueFigures(Model):
    text: str
    count: int
    p50: int
    p99: int
    max: int
    total: int


class ValueTable(Model):
    """Splits one row's latencies by one value. It lists a few of the `distinct` outcomes."""

    row: int
    name: str
    distinct: int
    figures: list[ValueFigures]


class ShownStep(Model):
    """Describes one step, or the mean of one process's steps."""

    step: int | None = None
    mean_of: int | None = None
    pid: int
    rank: int | None
    clock: int | None = None
    at_ns: int | None = None
    latency_ns: int
    # The first splits the latency by the host's phase, and the second by what the GPU did.
    phases_ns: dict[str, int] | None
    gpu_ns: dict[str, int] | None
    bound: str | None = None
    cut_short: bool | None = None
    compilations: list[Compilation] | None = None


class TopKernel(Model):
    name: str
    short_name: str
    # This is the index of its row, if it has just one.
    row: int | None
    count: int
    total_ns: int
    # This is its share of the time of all kernels, from 0 to 1.
    share: float


# A node has its parent's index, a name, a kind, a total weight and its own weight. The root has no
# parent.
FlameNode = tuple[int | None, str, str | None, int, int]


@dataclass(frozen=True)
class FlameGraph:
    # None for spans, whose weights are nanoseconds, as are those of waits. Other samples weigh 1.
    sampler: str | None
    # Heaviest first, so that the start of the list is a whole tree.
    nodes: list[FlameNode]


@dataclass(frozen=True, kw_only=True)
class Report:
    recordings: list[Recording]
    # Its measurements start with those that have a verdict, and go on by `most_telling_first`.
    result: MeasureResult
    # An item of these five belongs to the measurement at the same index. They may end sooner.
    labels: list[RowLabel]
    explained: list[Judgement]
    charts: list[Charts]
    by_rank: list[list[RankFigures]]
    instances: list[list[ListedInstance]]
    lanes: list[Lanes]
    value_tables: list[ValueTable]
    # The means come first, and then the steps from the slowest down.
    steps: list[ShownStep]
    kernels: list[TopKernel]
    ranks: list[int | None]
    straggler: Straggler | None
    why_no_straggler: str | None
    why_unexplained: str | None
    flame_graphs: list[FlameGraph]
