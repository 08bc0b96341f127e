"""Turns a capture into the things that a timeline viewer draws."""

from dataclasses import dataclass

from xprobe.analysis.excerpt.excerpt import Excerpt
from xprobe.analysis.excerpt.labels import Labels
from xprobe.analysis.measure.question import Question
from xprobe.analysis.pairing.clocks import require_one_clock_per_pair
from xprobe.analysis.profiles.samplers import NOT_RUNNING, ONLY_FOR_EXPLAIN, WAIT
from xprobe.analysis.relations import Relation, new_table, new_view
from xprobe.analysis.values.lookup import ValueLookup
from xprobe.capture.database import Statements
from xprobe.capture.store import Capture
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.text import counted

statement = Statements(__file__)

# Captures may share pids, so each source's are moved up by a multiple of this.
_PIDS_PER_SOURCE = 10_000_000


@dataclass(frozen=True)
class Timeline:
    """Holds the relations that the timeline exports read."""

    # The rows of sql/timeline.sql: spans, instants and unmatched ends.
    items: Relation
    # The rows of sql/launches.sql: an arrow from each API call to its GPU work.
    launches: Relation
    # The rows of sql/wakeups.sql: an arrow from each waker to the thread or task that it woke.
    wakeups: Relation
    # The rows of sql/timeline_pairs.sql, if there is a `--from` and a `--to`.
    pairs: Relation | None
    warnings: list[Notice]


def make_timeline(capture: Capture, question: Question) -> Timeline:
    """Narrows a capture to what a question selects, and returns the timeline of that."""
    excerpt = Excerpt(capture, question)
    labels = Labels(ValueLookup(capture, question.query.values), question.by_values)
    shown_pairs = excerpt.shown_pairs()
    excerpt.narrow()
    pairer = excerpt.current_pairer()
    groups = pairer.groups
    spans, warnings = pairer.pair_all()
    hosts = capture.hosts
    if len({(hosts[group.source], group.clock) for group in groups.all}) > 1:
        require_one_clock_per_pair(groups, spans)
        message = (
            "The timeline holds several clocks or hosts. Compare durations across them, not times."
        )
        warnings.append(Notice(code=NoticeCode.SEVERAL_CLOCKS, message=message))
    # A timeline has the waits themselves, so the samples that only `explain` needs are left out.
    has_waits = any(group.sampler == WAIT and not groups.is_context(group) for group in groups.all)
    query = statement(
        "timeline",
        pairs=spans,
        labels=labels.of_events(pairer),
        hidden=str(ONLY_FOR_EXPLAIN if has_waits else NOT_RUNNING),
        pids_per_source=_PIDS_PER_SOURCE,
    )
    items = new_view(capture.database, "timeline", query)
    launches = new_view(capture.database, "launches", statement("launches", timeline=items))
    wakeups = new_table(capture.database, "wakeups", statement("wakeups", timeline=items))
    pairs = shown_pairs and _drawn_pairs(capture, shown_pairs, warnings)
    return Timeline(items, launches, wakeups, pairs, warnings)


def _drawn_pairs(capture: Capture, shown_pairs: Relation, warnings: list[Notice]) -> Relation:
    """Returns the pairs that can be slices, and warns of those that cannot."""
    backwards = f"SELECT count(*) FROM {shown_pairs} WHERE end_ns < start_ns"
    if count := capture.database.execute(backwards).fetchall()[0][0]:
        message = f"The timeline lacks {counted(count, 'pair')} whose end came first."
        warnings.append(Notice(code=NoticeCode.NEGATIVE_LATENCIES, message=message))
    query = statement("timeline_pairs", pairs=shown_pairs, pids_per_source=_PIDS_PER_SOURCE)
    return new_view(capture.database, "timeline_pairs", query)


def process_names(capture: Capture) -> dict[int, str]:
    """Maps each process's `track_pid` to its rank and command."""
    names = {}
    for index, source in enumerate(capture.sources):
        for pid, process in source.processes.items():
            command = process.command or f"pid {pid}"
            name = command if isinstance(command, str) else " ".join(command)
            rank = "" if process.rank is None else f"rank {process.rank}: "
            names[track_pid(index, pid)] = rank + name
    return names


def thread_names(capture: Capture) -> dict[tuple[int, int], str]:
    """Maps each named thread's `track_pid` and tid to its name."""
    return {
        (track_pid(index, pid), tid): thread.name
        for index, source in enumerate(capture.sources)
        for (pid, tid), thread in source.threads.items()
        if pid is not None and tid is not None and thread.name
    }


def track_pid(source: int, pid: int) -> int:
    """Returns the pid that a timeline shows for a process, which is unique over all sources."""
    return pid + source * _PIDS_PER_SOURCE
