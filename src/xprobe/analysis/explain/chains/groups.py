"""Gathers slow instances by their root cause."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping

from xprobe.analysis.explain.causes import Cause
from xprobe.analysis.explain.chains.roots import Chain, RootKind
from xprobe.analysis.explain.chains.wording import known_work
from xprobe.analysis.explain.frames import telling_names
from xprobe.analysis.explain.subjects import Subject

# These can strike anywhere, so the place does not make them different causes.
_PLACELESS = ("run_queue", "throttled", "gc", "gil")


def by_root(chains: Mapping[Subject, Chain]) -> list[list[Subject]]:
    """Returns the subjects of each root cause, in their given order."""
    groups: dict[Hashable, list[Subject]] = defaultdict(list)
    for subject, chain in chains.items():
        root, kind = chain.steps[-1], RootKind.of(chain.steps)
        reason = root.lost or (root.cause.what if kind.part == "unknown" else None)
        late_ranks = tuple(step.awaited.late for step in chain.steps if step.awaited)
        waker = root.wakeup.name, root.wakeup.is_descendant
        place = None if kind.part in _PLACELESS else _place(chain)
        groups[chain.steps[0].cause.part, kind, place, reason, waker, late_ranks].append(subject)
    return list(groups.values())


def standing_for(chains: list[Chain]) -> Chain:
    """Returns the one of a group's chains that shows its root best."""
    best = _noting_stand_ins(_best_placed(chains), chains)
    cause, wakeup = best.steps[-1].cause, best.steps[-1].wakeup
    if cause.part == "run_queue":
        return best.with_root(cause=_behind_main_rival(cause, chains))
    # No one pid stands for processes that each end one wait, as short-lived children do.
    if len(chains) > 1 and len({chain.steps[-1].wakeup.pid for chain in chains}) == len(chains):
        return best.with_root(wakeup=wakeup._replace(is_one_of_many=True))
    return best


def _noting_stand_ins(best: Chain, chains: list[Chain]) -> Chain:
    """Marks the steps whose process differs between chains, as the workers of a pool do."""
    alike = [chain.steps for chain in chains if len(chain.steps) == len(best.steps)]
    steps = [
        step._replace(has_stand_ins=any(other[at].lane.pid != step.lane.pid for other in alike))
        for at, step in enumerate(best.steps)
    ]
    return best._replace(steps=steps)


def _behind_main_rival(cause: Cause, chains: list[Chain]) -> Cause:
    """Names the task that some chains most often waited behind, and says if there were others."""
    times: Counter[tuple[str, int | None]] = Counter()
    for chain in chains:
        for trail in chain.trails:
            if (own := trail.steps[-1].cause).rival:
                times[own.rival, own.rival_pid] += round(trail.ns)
    if not times:
        return cause.without_who()
    (((rival, pid), ns),) = times.most_common(1)
    return cause.behind(rival if 3 * ns >= 2 * times.total() else f"{rival} and others", pid)


def _best_placed(chains: list[Chain]) -> Chain:
    """Returns a chain in the usual place. It has no stack if no place has most of the time."""
    placed = [(place, chain) for chain in chains if (place := _place(chain))]
    if not placed:
        return chains[0]
    times: Counter[Hashable] = Counter()
    for place, chain in placed:
        times[place] += chain.times_ns[-1]
    ((usual_place, ns),) = times.most_common(1)
    there = [chain for place, chain in placed if place == usual_place]
    lengths = Counter(len(chain.steps) for chain in there)
    best = max(there, key=lambda chain: (lengths[len(chain.steps)], chain.times_ns[-1]))
    return best if 2 * ns > times.total() else best.with_root(stack=None, span=None)


def _place(chain: Chain) -> tuple[str | None, ...]:
    root = chain.steps[-1]
    if not (stack := root.stack or root.span):
        return ()
    return known_work(stack), *telling_names(stack)[:2]
