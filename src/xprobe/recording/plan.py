"""Decides what a recording records, and which collector records each selector."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from xprobe.collectors.protocol import Collector, Offer
from xprobe.collectors.registry import Registry, blamed_on
from xprobe.errors import XprobeError, usage_error
from xprobe.events import Notice
from xprobe.recording.options import Options
from xprobe.selectors import Selector, parse_selector
from xprobe.selectors.matching import Boundary
from xprobe.target.process.process import Process

# The offers for each selector, by the names of their collectors, best first.
_Offered = dict[Selector, dict[str, Offer]]


class Plan:
    """Holds a recording's selectors, each with the collectors that offer it, best first.

    It is made once and never changes. For a command it is made before the launch, because it
    decides the command's environment.
    """

    def __init__(self, options: Options, running: Sequence[Process]) -> None:
        """Makes the plan. `running` has the targets and descendants, and is empty for a command."""
        self.options = options
        self._running = running
        # Collectors are asked about each of these, where None stands for the command.
        self._subjects: Sequence[Process | None] = running or [None]
        self._registry = Registry()
        # Collectors' names, by the text of a selector. A collector may decline a narrower copy of
        # a selector, which has the same text.
        self._ranking: dict[str, list[str]] = {}
        self._selectors: list[Selector] = []
        # These are recorded only for the sake of a selector that the user named.
        self.other_ends = self._other_ends()
        offered = {selector: self._ranked_offers(selector) for selector in self._choose_selectors()}
        if options.aggregate:
            offered = self._choose_how_to_aggregate(offered)
        for selector, offers in offered.items():
            # Context may repeat a named selector. One collector must then record both.
            self._ranking.setdefault(selector.text, list(offers))
            self._selectors.append(selector)

    @property
    def collectors(self) -> Mapping[str, Collector]:
        return self._registry.collectors

    def first_choices(self) -> dict[str, list[Selector]]:
        """Returns the selectors by the name of the collector with the best offer for them."""
        choices: dict[str, list[Selector]] = {}
        for selector in self._selectors:
            choices.setdefault(self._ranking[selector.text][0], []).append(selector)
        return choices

    def next_choice(self, selector: Selector, declined_by: str) -> str:
        """Returns the collector with the next best offer, or raises if there is none."""
        names = self._ranking[selector.text]
        if later := names[names.index(declined_by) + 1 :]:
            return later[0]
        raise self._registry.no_collector_for(selector)

    def launch_environment(self, inherited: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        """Returns a command's environment, with the variables that the collectors need in it."""
        environment, choices = dict(inherited), self.first_choices()
        for name, collector in self.collectors.items():
            with blamed_on(name):
                environment |= collector.launch_variables(
                    choices.get(name, []), environment, self.options
                )
        return environment

    def advice(self) -> list[Notice]:
        """Returns warnings about what the overview or the context of a process leaves out."""
        notices: list[Notice] = []
        for collector in self.collectors.values():
            if self._running and self.options.is_overview:
                notices += collector.overview_advice(self._running[0], self.options)
            elif self.options.explain:
                # A launcher such as torchrun may use none of what its children use.
                for process in self._running:
                    # A process that has ended or cannot be read is reported by its session.
                    with suppress(XprobeError):
                        advice = collector.context_advice(process, self.options)
                        notices += (notice for notice in advice if notice not in notices)
        return notices

    def _choose_selectors(self) -> list[Selector]:
        selectors = [*(self.options.query.selectors or self._overview()), *self.other_ends]
        named = {selector.text for selector in selectors if not selector.boundary}
        texts = [text for text in self.options.needed_for_keys if text not in named]
        if self.options.explain:
            texts += self._context()
        context = (replace(parse_selector(text), is_context=True) for text in dict.fromkeys(texts))
        return [*selectors, *context]

    def _choose_how_to_aggregate(self, offered: _Offered) -> _Offered:
        """Settles in `options` who adds up for `--aggregate`, and returns the offers that suit.

        The collectors do, if they all can and one total for each name will do. That costs least.
        """
        options, query = self.options, self.options.query
        for selector in query.spans:
            if selector.is_instant:
                raise usage_error(
                    f"--aggregate cannot summarise {selector.text}, whose events have no length.",
                    "Use it with spans, or with --from, --to and --key, or leave it out.",
                )
        at_source = {
            selector: able
            for selector, offers in offered.items()
            if (able := {name: offer for name, offer in offers.items() if offer.can_aggregate})
        }
        needs_events = query.pair or query.values or set(options.grouping.by) - {"name"}
        if not needs_events and all(selector in at_source for selector in query.spans):
            return at_source
        self.options = replace(options, aggregate=False, aggregate_events=True)
        if options.is_overview:
            return {one: offers for one, offers in offered.items() if not one.is_instant}
        return offered

    def _overview(self) -> list[Selector]:
        selectors = [
            parse_selector(text)
            for collector in self.collectors.values()
            for text in collector.overview(self.options, launched=not self._running)
        ]
        # Totals have no use for samples.
        return [one for one in selectors if not (one.is_instant and self.options.aggregate_events)]

    def _other_ends(self) -> list[Selector]:
        """Returns the other ends of spans of which one end is selected, but both are needed.

        That is so for a span that is paired with the GPU work launched inside it, and for one with
        a value that is read at its other end.
        """
        query = self.options.query
        pair = query.pair or ()
        is_exact = self.options.match in (None, "exact") and not query.key
        encloses_work = is_exact and any(side.is_gpu_work for side in pair)
        other_ends = []
        for selector in query.selectors:
            # An offset may be inside a function, where nothing returns.
            is_one_end = selector.boundary and selector.offset is None
            is_around_work = encloses_work and selector in pair and selector.is_host_span
            if is_one_end and (is_around_work or self.options.on_other_end(selector)):
                other: Boundary = "begin" if selector.boundary == "end" else "end"
                other_ends.append(replace(selector, boundary=other))
        return [selector for selector in other_ends if selector not in query.selectors]

    def _context(self) -> list[str]:
        """Returns the selectors that `explain` needs in any of the processes."""
        texts: list[str] = []
        first, *others = self._subjects
        for collector in self.collectors.values():
            texts += collector.context(first, self.options)
            for process in others:
                try:
                    texts += collector.context(process, self.options)
                except XprobeError:
                    # That process has ended or cannot be read. Its session will say so.
                    continue
        return texts

    def _ranked_offers(self, selector: Selector) -> dict[str, Offer]:
        """Returns the offers for a selector by collector, best first. Names break ties.

        One collector records a selector in all the processes. So it must make an offer for every
        one of them, and it is ranked by the best of those.
        """
        offers: dict[str, Offer] = {}
        for name, collector in self.collectors.items():
            with blamed_on(name):
                own = [
                    collector.offer(selector, process, self.options) for process in self._subjects
                ]
            if all(own):
                offers[name] = min(filter(None, own), key=lambda offer: offer.preference)
        if not offers:
            raise self._registry.no_collector_for(selector)
        return dict(sorted(offers.items(), key=lambda item: item[1].preference))
