"""Defines a trail, which leads from one instant of an instance to whatever held it up then."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xprobe.analysis.explain.causes import Cause
from xprobe.analysis.explain.chains.ranks.waits import RankWait
from xprobe.analysis.explain.scenes.scene import Actor, Scene
from xprobe.analysis.explain.scenes.wakeups import Wakeup
from xprobe.analysis.explain.segments import Segment
from xprobe.analysis.explain.subjects import Lane, Subject
from xprobe.analysis.profiles.stacks import Stack


class Step(NamedTuple):
    """Says what one thread or task on a trail was doing."""

    lane: Lane
    # This is the name of the task, if it is one.
    task: str | None
    cause: Cause
    # It did so for this time around the instant, while the step before it waited.
    start_ns: int
    end_ns: int
    stack: Stack | None = None
    # This is the innermost recorded span that it was in, as a stack of one frame.
    span: Stack | None = None
    wake_stack: Stack | None = None
    # This says what ended its wait.
    wakeup: Wakeup = Wakeup()
    # It waited for another rank in a collective.
    awaited: RankWait | None = None
    # For a late rank with no context, this says where it lost the time, as in "in load_batch".
    lost: str | None = None
    # It stands for a group of chains, in which other processes take its place.
    has_stand_ins: bool = False
    # Frequent waits are sampled at random. Its stack also stands for so many that have none.
    unsampled_like: float = 0


class Lead(NamedTuple):
    """Names the thread or task that a trail goes to next, and the time for which it was awaited."""

    actor: Actor
    start_ns: int
    end_ns: int
    task: str | None = None
    # It woke the step before at `end_ns`. Otherwise it held the GIL, or an event loop.
    is_waker: bool = False
    # It is only one of several threads that may have held the GIL. If it proves to have been
    # asleep, the trail takes the other lead.
    is_guess: bool = False
    otherwise: "Lead | None" = None


@dataclass(slots=True)
class Trail:
    """Holds the steps that lead from one instant, which stands for `ns` of its subject's time."""

    subject: Subject
    at_ns: int
    ns: float
    # This is None once the trail has reached its root.
    lead: Lead | None
    steps: list[Step] = field(default_factory=list)
    visited: set[Actor] = field(default_factory=set)


def start_trails(
    scene: Scene, subject: Subject, actors: Sequence[Segment[Actor]], part: str, count: int
) -> Iterator[Trail]:
    """Yields trails from instants that are spread evenly over one part of a subject.

    `actors` fill the subject's time. They share the trails by how much of the part each has.
    """
    pieces = []
    for start_ns, end_ns, actor in actors:
        activity = scene.activity(actor)
        # Time is also unknown where the thread seems to run, but the context has a gap.
        track = activity.causes if part == "unknown" else activity.by_part.get(part)
        if track and (ns := track.covered_ns(start_ns, end_ns)):
            pieces.append((Lead(actor, start_ns, end_ns), track, ns))
    whole_ns = sum(ns for *_, ns in pieces)
    for lead, track, ns in pieces:
        share = max(round(count * ns / whole_ns), 1)
        for at_ns in track.spread(lead.start_ns, lead.end_ns, share):
            yield Trail(subject, at_ns, ns / share, lead)
