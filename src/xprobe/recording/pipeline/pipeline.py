"""Builds the pipeline that a recording's options ask for, and drains the sessions into it."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from xprobe.capture.writing.writer import CaptureWriter
from xprobe.collectors.batch import Batch
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.registry import blamed_on
from xprobe.collectors.session import FinalReport
from xprobe.events import Notice
from xprobe.kinds import KINDS
from xprobe.recording.instances.aggregator import Aggregates, Aggregator
from xprobe.recording.instances.bounds import Bounds
from xprobe.recording.instances.intervals import Intervals
from xprobe.recording.instances.pair_cutoff import PairCutoff
from xprobe.recording.instances.where_filter import WhereFilter
from xprobe.recording.options import Grouping, Options
from xprobe.recording.pipeline.blocked_threads import BlockedThreads
from xprobe.recording.pipeline.candidates import CandidateFilter
from xprobe.recording.pipeline.cutoff import Cutoff
from xprobe.recording.pipeline.filters import LONGEST_DELAY_NS, Chain, Filter
from xprobe.recording.pipeline.inlet import Inlet
from xprobe.recording.pipeline.interval import EarlySpanFilter, IntervalFilter
from xprobe.recording.pipeline.sink import CaptureSink
from xprobe.recording.pipeline.spikes import Spikes
from xprobe.recording.pipeline.window_filter import WindowFilter
from xprobe.recording.pipeline.windows import Schedule
from xprobe.recording.processes.family import Family
from xprobe.recording.sessions import Sessions


class Pipeline:
    """Connects each session to the capture."""

    def __init__(
        self, family: Family, options: Options, sessions: Sessions, writer: CaptureWriter
    ) -> None:
        self._family, self._options = family, options
        self._sessions, self._writer = sessions, writer
        self._aggregator: Aggregator | None = None
        self.aggregates: Aggregates | None = None
        self.intervals: Intervals | None = None
        self._capture = CaptureSink(writer, options, family.on_metadata, self._add_aggregator())
        self.totals = self._capture.totals
        self.schedule: Schedule | None = None
        self._spikes: Spikes | None = None
        self._cutoff: Cutoff | None = None

        filters: list[Filter] = []
        if options.samples and not options.query.pair:
            filters.append(EarlySpanFilter(sessions.interval))
        filters.append(IntervalFilter(sessions.interval))
        if options.finds_unit and len(options.query.spans) > 1 and not options.following:
            filters.append(CandidateFilter(options.query.spans))
        if options.windows:
            self.schedule = Schedule(options.windows, host_monotonic_ns())
            filters.append(WindowFilter(self.schedule.windows))
        # The aggregator applies the conditions itself, but only after the events were counted.
        if options.query.where_at_source and (options.samples or not options.aggregate_events):
            filters.append(WhereFilter(options.query))
        # An overview's syscalls and samples are no context, and there is no span to keep it for.
        if options.explain and options.recorded_min_duration_ns and options.query.selectors:
            self._spikes = Spikes(options.recorded_min_duration_ns, self.schedule)
            filters.append(self._spikes)
        # These pair by key as the events come, and so must know of losses.
        self._pairers = [self._aggregator] if self._aggregator and options.query.key else []
        if options.samples and options.query.key and options.query.where:
            self._pairers.append(Aggregator(replace(options, grouping=Grouping()), sessions.probes))
            self._cutoff = PairCutoff(self._capture.room, self._pairers[-1])
        elif (
            (options.samples or options.max_events)
            and not options.aggregate
            and sessions.are_several()
        ):
            self._cutoff = Cutoff(self._capture.room)
        if self._cutoff:
            filters.append(self._cutoff)
        self._chain = Chain(filters, self._capture.write)

        self._inlets: dict[str, Inlet] = {}
        # This is when each session last had nothing more waiting.
        self._drained_ns: dict[str, int] = {}
        # The last round of drains began at this time.
        self._round_ns = sessions.start_ns
        has_plugin = any(selector.kind not in KINDS for selector in options.query.selectors)
        self._blocked = BlockedThreads() if options.explain and has_plugin else None
        self.connect()

    def _add_aggregator(self) -> list[Callable[[Batch], None]]:
        """Makes the aggregator if one is needed, and returns all that take the events."""
        options, probes = self._options, self._sessions.probes
        if following := options.following:
            self._aggregator = Aggregator(options, probes, Bounds(groups=following.most_groups))
            self.intervals = Intervals(self._aggregator, options, self._family.ranks)
            return [self.intervals.add, *filter(None, [following.on_events])]
        if options.aggregate_events:
            self._aggregator = Aggregator(options, probes)
            return [self._aggregator.add]
        return []

    def connect(self) -> None:
        """Gives an inlet to each session that has none."""
        for name, selectors in self._sessions.selectors.items():
            if name not in self._inlets:
                self._drained_ns[name] = 0
                wanted = [one for one in selectors if one not in self._sessions.other_ends]
                self._inlets[name] = Inlet(
                    name, wanted, self._options, self._chain, self._capture, self._cutoff
                )

    def counts(self) -> tuple[int, int]:
        """Returns the events so far, and those that count to `--samples`, written or waiting."""
        events, counted = self._cutoff.waiting() if self._cutoff else (0, 0)
        return self.totals.events + events, self.totals.counted + counted

    def drain(self) -> bool:
        """Drains each session once, and says whether more is waiting."""
        is_busy, now_ns = False, host_monotonic_ns()
        dropped, drained_before_ns = self.totals.dropped.copy(), dict(self._drained_ns)
        for name, session in self._sessions.by_name.items():
            with blamed_on(name):
                try:
                    has_more = session.drain(self._inlets[name])
                finally:
                    self._inlets[name].flush()
            if has_more:
                is_busy = True
            else:
                self._drained_ns[name] = now_ns
        drained_ns = min(self._drained_ns.values(), default=now_ns)
        if lost := self.totals.dropped - dropped:
            self._note_loss(lost, drained_before_ns)
        self._round_ns = now_ns
        self._chain.release(drained_ns)
        if self._aggregator:
            arrived_ns = self._cutoff.released_ns() if self._cutoff else drained_ns
            self._aggregator.advance(arrived_ns - LONGEST_DELAY_NS)
        if self.intervals:
            released = {"": self._cutoff.released_ns()} if self._cutoff else None
            self.intervals.advance(released or self._drained_ns)
        self._describe_context()
        return is_busy

    def finish(self) -> list[Notice]:
        """Writes all that is left once the sessions have stopped, and returns any warnings."""
        while self.drain():
            pass
        self._chain.release(host_monotonic_ns(), is_last=True)
        self._describe_context(is_last=True)
        notices: list[Notice] = []
        if self._spikes:
            notices += self._spikes.warnings()
        if self.schedule:
            notices += self.schedule.warnings()
        if self._aggregator and not self.intervals:
            self.aggregates = self._aggregator.finish(self._family.ranks)
            notices += self.aggregates.warnings
        return notices

    def close(self) -> None:
        self._chain.close()
        if self._aggregator:
            self._aggregator.close()

    def never_fired(self, reports: Mapping[str, FinalReport]) -> list[Notice]:
        """Returns the notices about selectors that the user named and that never fired."""
        notices: list[Notice] = []
        for name, report in reports.items():
            selectors = self._sessions.selectors[name]
            named = {selector.text for selector in selectors if not selector.is_context}
            context = {selector.text for selector in selectors} - named
            found = report.never_fired
            if found is None:
                found = self._inlets[name].never_fired()
            notices += [notice for notice in found if notice.selector not in context]
        return notices

    def _note_loss(self, lost: Counter[str], drained_ns: Mapping[str, int]) -> None:
        """Tells those who pair or count that events were dropped since the last round of drains."""
        if self.intervals:
            for name, count in lost.items():
                self.intervals.note_loss(name, count, drained_ns.get(name, self._round_ns))
        # An event is dropped as it happens, unless it comes from a GPU's buffers.
        is_delayed = any(side.is_gpu for side in self._options.query.pair or ())
        first_ns = self._round_ns - (LONGEST_DELAY_NS if is_delayed else 0)
        for pairer in self._pairers:
            pairer.note_loss(first_ns, host_monotonic_ns())

    def _describe_context(self, is_last: bool = False) -> None:
        """Writes the records that give `explain` what the events alone do not."""
        kept = self._spikes.take_records() if self._spikes else []
        # At that limit, some of a spike's context may have been turned away.
        if self._options.max_events and self.counts()[0] >= self._options.max_events:
            kept = []
        blocked = self._blocked.look(self._family.processes(), is_last) if self._blocked else []
        for record in (*kept, *blocked):
            self._writer.write(record.line())
