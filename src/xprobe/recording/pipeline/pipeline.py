"""The way from each session to the capture, through the filters that the options ask for."""

from xprobe.capture.writing.writer import CaptureWriter
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.registry import blamed_on
from xprobe.collectors.sink import Sink
from xprobe.events import Notice
from xprobe.kinds import KINDS
from xprobe.recording.options import Options
from xprobe.recording.pipeline.blocked_threads import BlockedThreads
from xprobe.recording.pipeline.cutoff import Cutoff
from xprobe.recording.pipeline.interval import IntervalGate
from xprobe.recording.pipeline.sink import CollectorSink, Totals
from xprobe.recording.pipeline.spikes import Spikes
from xprobe.recording.pipeline.window_gate import WindowGate
from xprobe.recording.pipeline.windows import Schedule
from xprobe.recording.plan import Plan
from xprobe.recording.processes.family import Family


class Pipeline:
    def __init__(self, family: Family, options: Options, plan: Plan, writer: CaptureWriter) -> None:
        self._family, self._options, self._plan, self._writer = family, options, plan, writer
        self.totals = Totals()
        self.schedule = Schedule(options.windows, host_monotonic_ns()) if options.windows else None
        # An overview's syscalls and samples are no context, and there is no span to keep it for.
        has_spikes = (
            options.explain and options.recorded_min_duration_ns and options.query.selectors
        )
        self._spikes = Spikes(options) if has_spikes else None
        has_limit = (options.samples or options.max_events) and not options.aggregate
        self._cutoff = Cutoff(options, self.totals) if has_limit and plan.has_many() else None
        self._sinks: dict[str, CollectorSink] = {}
        # What sessions drain into: the same, behind the filters.
        self._inlets: dict[str, Sink] = {}
        # When each session last had nothing more waiting.
        self._drained_ns: dict[str, int] = {}
        has_plugin = any(each.kind not in KINDS for each in options.query.selectors)
        self._blocked = BlockedThreads() if options.explain and has_plugin else None
        self.connect()

    def connect(self) -> None:
        """Gives a sink to each session that has none."""
        for name, selectors in self._plan.selectors.items():
            if name not in self._sinks:
                self._drained_ns[name] = 0
                sink = self._sinks[name] = CollectorSink(
                    name, selectors, self._writer, self.totals, self._options, self._family
                )
                inlet = self._cutoff.before(sink) if self._cutoff else sink
                inlet = self._spikes.before(inlet) if self._spikes else inlet
                inlet = WindowGate(self.schedule, inlet) if self.schedule else inlet
                counts_spans = bool(self._options.samples) and not self._options.query.pair
                self._inlets[name] = IntervalGate(self._plan.interval, inlet, counts_spans)

    def counts(self) -> tuple[int, int]:
        """The events and the samples so far, with those that have yet to be written."""
        events, samples = self._cutoff.waiting() if self._cutoff else (0, 0)
        return self.totals.events + events, self.totals.samples + samples

    def drain(self) -> bool:
        """True if more is waiting."""
        busy, now_ns = False, host_monotonic_ns()
        for name, session in self._plan.sessions.items():
            with blamed_on(name):
                if session.drain(self._inlets[name]):
                    busy = True
                else:
                    self._drained_ns[name] = now_ns
        if self._spikes:
            self._spikes.release(min(self._drained_ns.values()))
        if self._cutoff:
            self._cutoff.release(min(self._drained_ns.values()))
        self._describe_context()
        return busy

    def finish(self) -> list[Notice]:
        """Once the sessions have stopped. Returns the filters' warnings."""
        while self.drain():
            pass
        if self._spikes:
            self._spikes.release(host_monotonic_ns(), is_last=True)
        if self._cutoff:
            self._cutoff.finish()
        self._describe_context(is_last=True)
        return [
            notice for each in (self._spikes, self.schedule) if each for notice in each.warnings()
        ]

    def silences(self) -> list[Notice]:
        """Of the selectors that were named."""
        notices: list[Notice] = []
        for name, session in self._plan.sessions.items():
            own = session.silences()
            named = {each.text for each in self._plan.selectors[name] if not each.is_context}
            context = {each.text for each in self._plan.selectors[name]} - named
            found = self._sinks[name].silences() if own is None else own
            notices += [each for each in found if each.selector not in context]
        return notices

    def _describe_context(self, is_last: bool = False) -> None:
        """Writes the records that tell `explain` what the events alone do not."""
        kept = self._spikes.take_records() if self._spikes else []
        # At that limit, some of a spike's context may have been turned away.
        if self._options.max_events and self.counts()[0] >= self._options.max_events:
            kept = []
        blocked = self._blocked.look(self._family.processes(), is_last) if self._blocked else []
        for record in (*kept, *blocked):
            self._writer.write(record.line())
