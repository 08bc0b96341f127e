"""Turns what one recording gives into the messages for the view."""

import time
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from xprobe.analysis.measure.caveats import pair_name
from xprobe.cli.intervals.live import result_of
from xprobe.cli.top.budget import Budget
from xprobe.cli.top.engine.outbox import Outbox
from xprobe.cli.top.engine.samples import SampleCounter
from xprobe.cli.top.engine.slow import SlowFinder
from xprobe.cli.top.engine.uses import UseMeter
from xprobe.cli.top.job import Job
from xprobe.cli.top.messages import Note, RowKey, Tick, Totals
from xprobe.collectors.batch import Batch
from xprobe.collectors.bounded import merge_summaries
from xprobe.common_notices import AGGREGATED, error_notice, events_lost_notice
from xprobe.errors import Code
from xprobe.events import SAMPLERS, Notice, Summary
from xprobe.notices import NoticeCode
from xprobe.recording import caveats
from xprobe.recording.following import IntervalTotals
from xprobe.recording.pipeline.recent import Excerpt, RecentCapture
from xprobe.recording.processes.family import Family
from xprobe.text import shorten
from xprobe.units import format_duration
from xprobe.values.showing import REST, show_value

# A function that a key has added is dropped if its probes take more than this share of a core, or
# of the target's own time on CPUs if that is more.
_MOST_PROBE_SHARE = 0.1
_USUAL_HIT_NS = 1000
_VALUE_WIDTH = 200
# Of the warnings of `measure`, these are of the figures that the view shows.
_COUNTING_FLAWS = (
    NoticeCode.INDIRECT_TAIL_CALL,
    NoticeCode.AMBIGUOUS_MATCHES,
    NoticeCode.REQUESTS_OVERLAP,
)
_FLAWS = (
    NoticeCode.PROBE_COST,
    NoticeCode.NESTED_PROBES,
    NoticeCode.VALUE_MISSING,
    *_COUNTING_FLAWS,
)


class Reporter:
    """Follows one recording. `family` must be set before that begins."""

    family: Family

    def __init__(self, job: Job, timed: Sequence[str], outbox: Outbox) -> None:
        self._job, self._timed, self._outbox = job, timed, outbox
        self._question = job.question_with(timed)
        self._recent: RecentCapture | None = None
        self._samples, self._uses = SampleCounter(), UseMeter()
        self._slow = SlowFinder(job.slow_ns, job.has_causes, outbox)
        self._latest: IntervalTotals | None = None
        self._dropped: Counter[str] = Counter()
        # Finding flaws may take this share of a core. In between, the last ones stand.
        self._assessing = Budget(0.002, most=0.02, at_first=0.05)
        self._flaws: list[Notice] = []
        self.too_costly: set[str] = set()

    def open_capture(self) -> RecentCapture:
        self._recent = RecentCapture()
        self._uses.look(self.family, self._recent)
        return self._recent

    def on_events(self, batch: Batch) -> None:
        assert self._recent
        self._recent.add(batch)
        if batch.collector in SAMPLERS:
            self._samples.add(batch)

    def on_interval(self, totals: IntervalTotals) -> None:
        assert self._recent
        self._latest = totals
        summaries = [summary for summary in totals.summaries if summary.kind != "sample"]
        flaws = self._flaws_of(totals)
        if any(flaw.code == Code.AMBIGUOUS_PAIRING for flaw in flaws):
            summaries = [summary for summary in summaries if not summary.is_pair]
        rows = [(self._totals_of(one), one) for one in summaries if one.count or one.instants]
        samples, hot, places = self._samples.take(totals.end_ns)
        silent = [selector.text for selector in totals.silent if selector.kind != "sample"]
        if (pair := self._question.query.pair) and not any(one.is_pair for _, one in rows):
            silent.append(pair_name(pair))
        tick = Tick(
            index=totals.index,
            start_ns=totals.start_ns,
            end_ns=totals.end_ns,
            totals=[row for row, _ in rows],
            silent=silent,
            samples=samples,
            hot=hot,
            places=places,
            uses=self._uses.look(self.family, self._recent),
            may_lack_events=totals.may_lack_events,
            flaws=flaws,
            cpu_s=time.process_time(),
        )
        self._outbox.put(tick)
        self._slow.look(rows, totals, self._recent, self.family)
        self._drop_costly_probes(totals, tick)

    def all_recent(self) -> Excerpt | None:
        """Returns a capture of all that is still in memory, up to the end of the last tick."""
        if not (self._recent and (latest := self._latest)):
            return None
        pids = self.family.members.keys()
        return self._recent.excerpt(0, latest.end_ns, latest.header, latest.footer, pids)

    def _totals_of(self, summary: Summary) -> Totals:
        pair, by = self._question.query.pair, self._question.by
        kind, name = summary.kind, summary.name
        if pair and summary.is_pair:
            kind, name = "pair", name if "name" in by else pair_name(pair)
        words = [f"{key} {value}" for key, value in summary.keys.items() if key in by]
        words += [show_value(value, _VALUE_WIDTH) for value in summary.values.values()]
        buckets = summary.histogram
        return Totals(
            key=RowKey(kind, name, REST if summary.rest else " ".join(words)),
            pid=summary.keys.get("pid"),
            spans=summary.count,
            instants=summary.instants,
            total_ns=summary.total_ns,
            min_ns=summary.min_ns,
            max_ns=summary.max_ns,
            probe_ns=max(summary.probe_ns or 0, (summary.probe_cost_ns or 0) * summary.count),
            middles=array("Q", [(bucket.from_ns + bucket.to_ns) // 2 for bucket in buckets]),
            counts=array("Q", [bucket.count for bucket in buckets]),
        )

    def _flaws_of(self, totals: IntervalTotals) -> list[Notice]:
        """Returns the warnings about the figures of a tick."""
        if totals.pair_counts.ambiguous or self._assessing.allows_work():
            began_s = time.thread_time()
            self._flaws = self._assess(totals)
            self._assessing.spend(time.thread_time() - began_s)
        flaws = [one for one in totals.warnings if one.code == NoticeCode.AGGREGATE_SATURATED]
        if totals.footer.dropped:
            self._dropped.update(totals.footer.dropped)
            samples = sum(self._dropped[name] for name in SAMPLERS)
            # This keeps the advice from proposing --min-duration, which `top` does not take.
            header = totals.header.model_copy(update={"min_duration_ns": 1})
            flaws.append(events_lost_notice(self._dropped.total(), samples, header, AGGREGATED))
        is_quiet = self._question.query.selectors and not any(
            summary.count or summary.instants for summary in totals.summaries
        )
        could_follow = self._job.recording.children is None and not self.family.follows_children
        if is_quiet and could_follow:
            flaws += caveats.children_not_followed(self.family)
        return flaws + self._flaws

    def _assess(self, totals: IntervalTotals) -> list[Notice]:
        """Returns what `measure` would warn of, such as the probes' own cost."""
        together = merge_summaries(one.model_copy(update={"keys": {}}) for one in totals.summaries)
        footer = totals.footer.model_copy(update={"warnings": []})
        result, failure = result_of(
            replace(totals, summaries=together, footer=footer), self._question
        )
        known = totals.header.warnings
        flaws = [one for one in result.warnings if one.code in _FLAWS and one not in known]
        for flaw in flaws:
            if flaw.code in _COUNTING_FLAWS:
                flaw.message = f"In one second: {flaw.message}"
        return [error_notice(failure), *flaws] if failure else flaws

    def _drop_costly_probes(self, totals: IntervalTotals, tick: Tick) -> None:
        """Notes the functions that a key has added, and that are called too often to be timed."""
        length_ns = max(totals.end_ns - totals.start_ns, 1)
        cores = sum(use.cpu_ns / use.elapsed_ns for use in tick.uses if not use.tid)
        probes = [*totals.header.probes, *totals.footer.probes]
        for selector, calls in totals.instances.items():
            if selector.text not in self._timed or selector.text in self.too_costly:
                continue
            costs = (probe.hit_cost_ns or 0 for probe in probes if selector.text in probe.selectors)
            call_ns = 2 * (max(costs, default=0) or _USUAL_HIT_NS)
            if calls * call_ns / length_ns > _MOST_PROBE_SHARE * max(cores, 1):
                self.too_costly.add(selector.text)
                text = (
                    f"Stopped timing {shorten(selector.text)}: {calls * 1e9 / length_ns:,.0f} "
                    f"calls a second, at {format_duration(call_ns)} of probes each, slowed the "
                    "process. Time its caller, or name it with -e."
                )
                self._outbox.put(Note(text, is_lasting=True))
