"""Lists the instances that a reader can choose: each row's slowest, and each root cause's."""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

from xprobe.analysis.explain.chains.report import ChainFinder
from xprobe.analysis.explain.chains.wall_clock import wall_time
from xprobe.analysis.explain.explain import Workings
from xprobe.analysis.explain.results import PARTS, Link
from xprobe.analysis.explain.subjects import Subject
from xprobe.analysis.explain.verdict import Comparison
from xprobe.analysis.measure.results import Instance, Measurement
from xprobe.analysis.relations import table_of_rows
from xprobe.analysis.report.charts import Charted
from xprobe.analysis.report.conclusion import MOST_CAUSES
from xprobe.analysis.report.results import ListedInstance
from xprobe.analysis.steps.results import Step
from xprobe.capture.database import Statements, fetch_rows
from xprobe.capture.store import Capture
from xprobe.text import shorten

statement = Statements(__file__)

_MOST_FRAMES, _FRAME_WIDTH = 36, 100


class Listed(NamedTuple):
    subject: Subject
    instance: Instance
    # These are as in a `ListedInstance`.
    root_cause: int | None = None
    why: str | None = None


def list_explained(workings: Workings, comparisons: Sequence[Comparison]) -> list[list[Listed]]:
    """Lists each row's slowest instances, and then the slowest of each cause that those lack."""
    all_causes = list(map(_causes_of_examples, comparisons))
    all_instances = list(map(_chosen, comparisons, all_causes))
    # A group's words name the threads of just one of its instances, and `explain` keeps the chains
    # of only those that it lists. So each slow instance is followed again, as a group of its own.
    # To follow one into another rank reads the capture anew, so there they go together.
    narrowed: list[list[Comparison]] = []
    for comparison, instances in zip(comparisons, all_instances, strict=True):
        slow = {one: instance for one, instance in instances.items() if one in comparison.excess_ns}
        alone = [{subject: instance} for subject, instance in slow.items()]
        batches = [slow] if slow and workings.late_ranks.matched.collectives else alone
        narrowed.append([_narrowed(comparison, batch) for batch in batches])
    scene, tasks, gaps, actors, late_ranks = workings[1:]
    finder = ChainFinder(scene, tasks, gaps, actors, late_ranks)
    finder.add_chains([one for own in narrowed for one in own])
    all_listed = []
    for instances, causes, own in zip(all_instances, all_causes, narrowed, strict=True):
        words = {subject: text for one in own for subject, text in _words(one).items()}
        all_listed.append(
            [
                Listed(subject, instance, causes.get(subject), words.get(subject))
                for subject, instance in instances.items()
            ]
        )
    return all_listed


def list_slowest(
    capture: Capture, charted: Charted, rows: Sequence[Measurement]
) -> list[list[Listed]]:
    """Lists the slowest instances of the charted rows."""
    listed = [
        (place, len(row.slowest), row.slowest[-1].latency_ns)
        for place, row in enumerate(rows)
        if row.slowest
    ]
    columns = dict.fromkeys(("place", "listed_count", "threshold_ns"), "BIGINT")
    table = table_of_rows(capture.database, "listed", columns, listed)
    found: list[list[Listed]] = [[] for _ in rows]
    query = statement("listed", latencies=charted.latencies, listed=table)
    for place, *fields in fetch_rows(capture.database, query):
        subject = Subject(*fields)
        found[place].append(Listed(subject, rows[place].slowest[subject.place - 1]))
    return found


def placed(
    capture: Capture, charted: Charted, steps: Sequence[Step], all_listed: Sequence[list[Listed]]
) -> list[list[ListedInstance]]:
    """Gives each instance its time in the plots and on the wall clock, its rank and its step."""
    numbers = {(step.source, step.pid, step.start_ns, step.latency_ns): step.step for step in steps}

    def place(listed: Listed) -> ListedInstance:
        subject, instance, root_cause, why = listed
        source = capture.sources[subject.source]
        clock, at_ns = charted.moment(subject.source, subject.clock, subject.start_ns) or (0, 0)
        details = [detail for detail in instance.details or () if detail.part == instance.cause]
        chain = list(map(_brief, instance.chain or ()))
        time = wall_time(source, subject)
        brief = instance.model_copy(update={"details": details[:2], "chain": chain, "time": time})
        return ListedInstance(
            **dict(brief),
            place=subject.place,
            clock=clock,
            at_ns=at_ns,
            rank=source.rank_of(subject.pid),
            step=numbers.get((subject.source, subject.pid, subject.start_ns, subject.latency_ns)),
            root_cause=root_cause,
            why=why,
        )

    return [list(map(place, listed)) for listed in all_listed]


def _brief(link: Link) -> Link:
    stack = [shorten(name, _FRAME_WIDTH) for name in link.stack]
    if len(stack) > _MOST_FRAMES:
        # The innermost frames are often a library's, and the program's own come further out.
        stack[_MOST_FRAMES // 3 : -2 * _MOST_FRAMES // 3] = ["…"]
    return link.model_copy(update={"stack": stack, "wake_stack": None})


def _causes_of_examples(comparison: Comparison) -> dict[Subject, int]:
    """Maps the slowest few subjects of each root cause to its index, slowest first."""
    assert comparison.measurement.verdict
    causes = {
        (example.pid, example.tid, example.start_ns, example.latency_ns): index
        for index, group in enumerate(comparison.measurement.verdict.groups[:MOST_CAUSES])
        for example in group.slowest
    }
    keys = {one: (one.pid, one.tid, one.start_ns, one.latency_ns) for one in comparison.excess_ns}
    return {subject: causes[key] for subject, key in keys.items() if key in causes}


def _chosen(comparison: Comparison, causes: dict[Subject, int]) -> dict[Subject, Instance]:
    instances = dict(zip(comparison.subjects, comparison.measurement.slowest, strict=False))
    shown = {causes.get(subject) for subject in instances}
    for subject, cause in causes.items():
        if cause not in shown:
            shown.add(cause)
            instances[subject] = _instance(comparison, subject)
    return instances


def _words(comparison: Comparison) -> dict[Subject, str]:
    """Maps the slowest few subjects of each root cause to its words, if it is known."""
    assert comparison.measurement.verdict
    groups = comparison.measurement.verdict.groups
    causes = _causes_of_examples(comparison).items()
    return {subject: groups[index].text for subject, index in causes if groups[index].is_telling}


def _instance(comparison: Comparison, subject: Subject) -> Instance:
    return Instance(
        pid=subject.pid,
        tid=subject.tid,
        start_ns=subject.start_ns,
        latency_ns=subject.latency_ns,
        values=comparison.values.get(subject),
        breakdown_ns={part: comparison.breakdowns[subject].parts[part] for part in PARTS},
        cause=comparison.causes[subject],
    )


def _narrowed(comparison: Comparison, instances: dict[Subject, Instance]) -> Comparison:
    """Returns a copy that lists only some instances. Its verdict can change without harm."""
    narrowed, row = copy(comparison), comparison.measurement
    narrowed.subjects = list(instances)
    narrowed.causes = {subject: comparison.causes[subject] for subject in instances}
    narrowed.excess_ns = {subject: comparison.excess_ns[subject] for subject in instances}
    fields = {"slowest": list(instances.values()), "verdict": copy(row.verdict)}
    narrowed.measurement = row.model_copy(update=fields)
    return narrowed
