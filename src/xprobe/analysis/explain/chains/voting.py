"""Finds the one stack that stands for many, by the time that each has beyond the usual."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from xprobe.analysis.explain.frames import program_frames
from xprobe.analysis.profiles.stacks import Function, Stack, function_of

# A function stays on the stack if it has this share of the growth of the one that grew most.
_MAJORITY = 0.6


class Votes:
    """Adds up some time by stack.

    Time with no stack goes first to the stacks whose samples stand for it, up to their `claims`.
    The rest is shared among all.
    """

    def __init__(
        self,
        times: Iterable[tuple[Stack | None, float]] = (),
        claims: Sequence[tuple[Stack, float]] = (),
    ) -> None:
        # A capture has one object for each stack, so they are told apart by identity.
        self.stacks: dict[int, Stack] = {}
        self.ns: dict[int, float] = defaultdict(float)
        self.total_ns = 0.0
        for stack, ns in times:
            self.total_ns += ns
            if stack:
                self.stacks[id(stack)] = stack
                self.ns[id(stack)] += ns
        if claimed_ns := sum(ns for _, ns in claims):
            granted = min((self.total_ns - sum(self.ns.values())) / claimed_ns, 1)
            for stack, ns in claims:
                self.ns[id(stack)] += ns * granted
        scale = self.total_ns / (sum(self.ns.values()) or 1)
        for key in self.ns:
            self.ns[key] *= scale

    @cached_property
    def by_function(self) -> dict[Function, float]:
        """Gives the time in each function, with the functions that it calls."""
        times: dict[Function, float] = defaultdict(float)
        for key, stack in self.stacks.items():
            for function in set(map(function_of, program_frames(stack))):
                times[function] += self.ns[key]
        return times

    def winner(self, usual: "Votes | None" = None, times: int = 1) -> Stack | None:
        """Returns the deepest stack that has most of the time beyond `times` the usual."""
        if len(self.stacks) <= 1:
            return next(iter(self.stacks.values()), None)
        usually = usual.by_function if usual else {}
        grown = {
            function: ns - times * usually.get(function, 0)
            for function, ns in self.by_function.items()
        }
        least_ns = _MAJORITY * max(grown.values(), default=0)
        leading = {function: ns for function, ns in grown.items() if ns >= least_ns}

        def score(key: int) -> tuple[int, float]:
            functions = set(map(function_of, self.stacks[key].frames))
            usual_ns = usual.ns.get(key, 0) if usual else 0
            return len(leading.keys() & functions), self.ns[key] - times * usual_ns

        best = self.stacks[max(self.stacks, key=score)]
        for depth, frame in enumerate(best.frames):
            if function_of(frame) in leading:
                return best._replace(frames=best.frames[depth:])
        return best
