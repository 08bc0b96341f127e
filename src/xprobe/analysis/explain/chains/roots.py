"""Chooses an instance's chain from its trails."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from xprobe.analysis.explain.chains.trails import Step, Trail
from xprobe.analysis.explain.chains.voting import Votes
from xprobe.analysis.profiles.stacks import Stack, function_of
from xprobe.events import Frame

_Key = TypeVar("_Key", bound=Hashable)
# Samples tell added work from the usual only if it is this many times the usual, or this many
# periods long.
_CLEAR_GROWTH = 2
# Trails that hit nearly all the pieces of a link give its time exactly.
_NEARLY_ALL = 0.9
_NO_SPAN = Stack([Frame()], False, False)


class RootKind(NamedTuple):
    """Holds what trails must share to have the same root, apart from its stack."""

    part: str
    is_own: bool
    woken_by: str | None
    late_rank: int | None

    @classmethod
    def of(cls, steps: Sequence[Step]) -> "RootKind":
        root = steps[-1]
        late_rank = root.awaited.late if root.awaited else None
        return cls(root.cause.part, len(steps) == 1, root.wakeup.by, late_rank)


class Chain(NamedTuple):
    """Holds the steps that stand for most of some trails, each with the time that it had."""

    steps: list[Step]
    times_ns: list[int]
    # These are the trails that end in the same kind of root.
    trails: list[Trail]

    def with_root(self, **fields: Any) -> "Chain":
        """Returns a copy in which some fields of the last step are replaced."""
        return self._replace(steps=[*self.steps[:-1], self.steps[-1]._replace(**fields)])


class Usual:
    """Holds the roots of one part of the typical instance."""

    def __init__(self, trails: Iterable[Trail] = (), instances: int = 1) -> None:
        by_kind = _split(trails, lambda trail: RootKind.of(trail.steps))
        self.stacks = {kind: _votes(same, -1, instances) for kind, same in by_kind.items()}
        self.spans = {kind: _span_votes(same, -1, instances) for kind, same in by_kind.items()}

    def ns(self, kind: RootKind) -> float:
        return self.stacks[kind].total_ns if kind in self.stacks else 0


def choose_chain(
    trails: Sequence[Trail], usual: Usual, period_ns: int, instances: int = 1
) -> Chain:
    """Returns the chain to the root that grew most, in the trails of that many instances."""
    by_kind = _split(trails, lambda trail: RootKind.of(trail.steps))
    kind = max(by_kind, key=lambda kind: _ns(by_kind[kind]) - instances * usual.ns(kind))
    rooted, usual_ns = by_kind[kind], instances * usual.ns(kind)
    grown_ns = _ns(rooted) - usual_ns
    stack = None
    if kind.part != "on_cpu" or grown_ns >= _CLEAR_GROWTH * min(usual_ns, period_ns):
        stack = _votes(rooted, -1).winner(usual.stacks.get(kind), instances)
    span = _span_votes(rooted, -1).winner(usual.spans.get(kind), instances)
    chosen = _through(rooted, stack) or rooted
    chosen = max(_split(chosen, lambda trail: _route(trail.steps)).values(), key=_ns)
    steps = [_usual_step(chosen, index) for index in range(len(chosen[0].steps))]
    steps[-1] = steps[-1]._replace(stack=stack, span=None if span == _NO_SPAN else span)
    return Chain(steps, [_time_ns(trails, steps[: at + 1]) for at in range(len(steps))], rooted)


def _through(trails: Sequence[Trail], stack: Stack | None) -> list[Trail]:
    """Returns the trails whose root is in the same place as a stack."""
    if not stack:
        return []
    functions = set(map(function_of, stack.frames))
    by_stack = _split(trails, lambda trail: id(trail.steps[-1].stack))
    return [
        trail
        for same in by_stack.values()
        if (own := same[0].steps[-1].stack) and functions <= set(map(function_of, own.frames))
        for trail in same
    ]


def _usual_step(trails: Sequence[Trail], index: int) -> Step:
    """Returns what most of some trails, which take the same route, say of one step."""
    alike = _split(trails, lambda trail: (trail.steps[index].cause, trail.steps[index].wakeup))
    most = max(alike.values(), key=_ns)
    woke = Votes((trail.steps[index].wake_stack, trail.ns) for trail in most)
    return (
        most[0].steps[index]._replace(stack=_votes(most, index).winner(), wake_stack=woke.winner())
    )


def _time_ns(trails: Sequence[Trail], steps: Sequence[Step]) -> int:
    """Returns the time of the last of some steps, in the trails that begin with those steps."""
    route = _route(steps)
    along = [trail for trail in trails if _route(trail.steps[: len(steps)]) == route]
    last = (trail.steps[len(steps) - 1] for trail in along)
    pieces_ns = sum(end - start for start, end in {(step.start_ns, step.end_ns) for step in last})
    return pieces_ns if pieces_ns >= _NEARLY_ALL * _ns(along) else round(_ns(along))


def _route(steps: Sequence[Step]) -> tuple[tuple[int, int | str, str, bool], ...]:
    # A task is the same on whichever thread it runs.
    return tuple(
        (step.lane.pid, step.task or step.lane.tid, step.cause.part, bool(step.awaited))
        for step in steps
    )


def _votes(trails: Iterable[Trail], index: int, instances: int = 1) -> Votes:
    steps = [(trail.steps[index], trail.ns / instances) for trail in trails]
    return Votes(
        [(step.stack, ns) for step, ns in steps],
        [(step.stack, ns * step.unsampled_like) for step, ns in steps if step.stack],
    )


def _span_votes(trails: Sequence[Trail], index: int, instances: int = 1) -> Votes:
    # Time in no span is known to be in none, so it is not shared among the spans.
    spans = [(trail.steps[index].span, trail.ns / instances) for trail in trails]
    return Votes((span or _NO_SPAN, ns) for span, ns in spans)


def _ns(trails: Iterable[Trail]) -> float:
    return sum(trail.ns for trail in trails)


def _split(trails: Iterable[Trail], key: Callable[[Trail], _Key]) -> dict[_Key, list[Trail]]:
    split: dict[_Key, list[Trail]] = defaultdict(list)
    for trail in trails:
        split[key(trail)].append(trail)
    return split
