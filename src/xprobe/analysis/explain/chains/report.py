"""Finds the chains of some measurements, and adds them and their groups to the results."""

from collections.abc import Sequence

from xprobe.analysis.explain.actors import Actors
from xprobe.analysis.explain.causes import Cause
from xprobe.analysis.explain.chains.following import follow
from xprobe.analysis.explain.chains.groups import by_root, standing_for
from xprobe.analysis.explain.chains.links import links_of
from xprobe.analysis.explain.chains.ranks.late_ranks import LateRanks
from xprobe.analysis.explain.chains.roots import Chain, Usual, choose_chain
from xprobe.analysis.explain.chains.trails import Step, Trail, start_trails
from xprobe.analysis.explain.chains.wall_clock import wall_time
from xprobe.analysis.explain.chains.wording import describe
from xprobe.analysis.explain.context_gaps import ContextGaps
from xprobe.analysis.explain.results import Example, Group
from xprobe.analysis.explain.scenes.scene import Scene
from xprobe.analysis.explain.scenes.tasks import Tasks
from xprobe.analysis.explain.subjects import Subject
from xprobe.analysis.explain.verdict import Comparison

# The instances share so many trails, but each has from the fewest to the most.
_TRAILS, _FEWEST_TRAILS, _MOST_TRAILS = 20_000, 4, 64
# So many of the slowest always have the most.
_SLOWEST_FEW = 10
_EXAMPLES = 3
_SHARED_THREAD = "it shares its thread with other work, and its task was not followed"


class ChainFinder:
    """Follows the trails of all the comparisons together, so that they share each reading."""

    def __init__(
        self, scene: Scene, tasks: Tasks, gaps: ContextGaps, actors: Actors, late_ranks: LateRanks
    ) -> None:
        self._scene, self._tasks, self._gaps, self._actors = scene, tasks, gaps, actors
        self._lookups, self._late_ranks = scene.lookups, late_ranks
        self._trails: dict[tuple[Subject, str], list[Trail]] = {}

    def add_chains(self, comparisons: Sequence[Comparison]) -> None:
        subjects = sum(len(comparison.causes) for comparison in comparisons)
        count = min(max(_TRAILS // max(subjects, 1), _FEWEST_TRAILS), _MOST_TRAILS)
        for comparison in comparisons:
            for subject, part in comparison.causes.items():
                self._start(subject, part, _MOST_TRAILS if subject.place <= _SLOWEST_FEW else count)
            for part in {*comparison.causes.values(), comparison.usual_part}:
                for subject in comparison.band:
                    self._start(subject, part, _FEWEST_TRAILS)
        trails = [trail for own in self._trails.values() for trail in own if trail.lead]
        follow(trails, self._scene, self._tasks, self._gaps, self._late_ranks.waits)
        for comparison in comparisons:
            self._report(comparison)

    def _start(self, subject: Subject, part: str, count: int) -> None:
        if (subject, part) in self._trails:
            return
        reason = self._actors.unknown.get(subject)
        # A range is like a pair, but a coroutine's thread works for other tasks while it waits.
        is_range = self._lookups.groups[subject.end_group].kind == "nvtx"
        if subject in self._actors.sharing and not is_range:
            reason = _SHARED_THREAD
        if reason or subject.latency_ns <= 0:
            self._trails[subject, part] = [_unknown(subject, reason or "it takes no time")]
        else:
            trails = start_trails(self._scene, subject, self._actors.of(subject), part, count)
            self._trails[subject, part] = list(trails)

    def _followed(self, subjects: Sequence[Subject], part: str) -> list[Trail]:
        """Returns the trails of some subjects that begin in a part, or at an unknown."""
        trails = (trail for subject in subjects for trail in self._trails[subject, part])
        return [trail for trail in trails if trail.steps[0].cause.part in (part, "unknown")]

    def _report(self, comparison: Comparison) -> None:
        measurement, band = comparison.measurement, comparison.band
        assert measurement.verdict
        parts = set(comparison.causes.values())
        usual = {part: Usual(self._followed(band, part), len(band)) for part in parts}
        chains = {}
        for subject, part in comparison.causes.items():
            trails = self._followed([subject], part) or [_unknown(subject, "its context has gaps")]
            is_slow = subject in comparison.excess_ns or subject in comparison.stalled
            chains[subject] = self._chain(trails, usual[part] if is_slow else Usual())
        chains |= self._late_ranks.extend(chains)
        for instance, subject in zip(measurement.slowest, comparison.subjects, strict=False):
            instance.chain = links_of(chains[subject], self._lookups)
            instance.time = self._time(subject)
        groups: dict[tuple[str, str], Group] = {}
        for members in by_root({subject: chains[subject] for subject in comparison.excess_ns}):
            chain = standing_for([chains[subject] for subject in members])
            root, is_in_one_rank = chain.steps[-1], not any(step.awaited for step in chain.steps)
            if root.cause.part == "on_cpu" and not root.stack and is_in_one_rank:
                # Together, brief stalls may have samples enough.
                trails = [trail for subject in members for trail in chains[subject].trails]
                pooled = self._chain(trails, usual[comparison.causes[members[0]]], len(members))
                chain = chain.with_root(stack=pooled.steps[-1].stack)
            group = self._group(members, chain, comparison)
            # Roots that differ in ways that the text does not show would read as one cause, twice.
            key = group.chain[0].part, group.text
            groups[key] = _joined(groups[key], group) if key in groups else group
        measurement.verdict.groups = sorted(groups.values(), key=lambda group: -group.excess_ns)
        if not groups and (trails := self._followed(band, comparison.usual_part)):
            chain = self._chain(trails, Usual())
            chain = self._late_ranks.extend({"usual": chain}).get("usual", chain)
            root = chain.steps[-1]
            if root.lost or (root.cause.part != "unknown" and root.stack):
                measurement.verdict.usual_cause = describe(chain.steps, self._lookups)

    def _chain(self, trails: Sequence[Trail], usual: Usual, instances: int = 1) -> Chain:
        period_ns = self._lookups.sample_period_ns(trails[0].subject.source) or 0
        return choose_chain(trails, usual, period_ns, instances)

    def _group(self, members: list[Subject], chain: Chain, comparison: Comparison) -> Group:
        links = links_of(chain, self._lookups)
        return Group(
            count=len(members),
            excess_ns=sum(comparison.excess_ns[subject] for subject in members),
            part=links[-1].part,
            stack=links[-1].stack,
            text=describe(chain.steps, self._lookups),
            chain=links,
            slowest=[
                Example(
                    time=self._time(subject),
                    pid=subject.pid,
                    tid=subject.tid,
                    start_ns=subject.start_ns,
                    latency_ns=subject.latency_ns,
                    values=comparison.values.get(subject),
                )
                for subject in members[:_EXAMPLES]
            ],
        )

    def _time(self, subject: Subject) -> str | None:
        return wall_time(self._lookups.capture.sources[subject.source], subject)


def _joined(one: Group, other: Group) -> Group:
    slowest = sorted([*one.slowest, *other.slowest], key=lambda example: -example.latency_ns)
    sums = {"count": one.count + other.count, "excess_ns": one.excess_ns + other.excess_ns}
    larger = max(one, other, key=lambda group: group.excess_ns)
    return larger.model_copy(update=sums | {"slowest": slowest[:_EXAMPLES]})


def _unknown(subject: Subject, reason: str) -> Trail:
    """Returns a finished trail that stands for the whole of a subject."""
    step = Step(subject.lane, None, Cause("unknown", reason), subject.start_ns, subject.end_ns)
    return Trail(subject, subject.start_ns, subject.latency_ns, None, [step])
