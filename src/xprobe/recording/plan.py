"""Hands each selector to the collector that claims it."""

from collections.abc import Callable, Mapping

from xprobe.collectors.protocol import Collector, Request, Session
from xprobe.collectors.registry import Registry, blamed_on
from xprobe.errors import Code, XprobeError, usage_error
from xprobe.events import Injection, Notice, Probe
from xprobe.recording.clock import host_monotonic_ns
from xprobe.recording.options import Options
from xprobe.selectors import Selector, parse_selector
from xprobe.target.process import Process


class Plan:
    """The resolved, unarmed sessions of one recording, by collector name."""

    def __init__(
        self, process: Process, options: Options, environment: Mapping[bytes, bytes] | None = None
    ) -> None:
        """`environment` is that of a command that xprobe has launched."""
        launched = environment is not None
        self.selectors: dict[str, list[Selector]] = {}
        self.sessions: dict[str, Session] = {}
        self.start_ns: int | None = None
        self._is_overview = not options.query.selectors
        self._left_out: list[XprobeError] = []
        registry = Registry()
        self._advice = [
            notice
            for collector in registry.collectors.values()
            if self._is_overview
            and options.inject is None
            and not options.aggregate
            and not _joins_overview(collector, options, launched)
            for notice in collector.when_left_out(process)
        ]
        for selector in options.query.selectors or _overview(registry, options, launched):
            name = registry.claimant(selector)
            if options.aggregate and not registry.collectors[name].can_aggregate(selector):
                raise usage_error(
                    f"--aggregate cannot summarise {selector.text}.",
                    "Use it with uprobe: and syscall: selectors, or leave it out.",
                )
            self.selectors.setdefault(name, []).append(selector)
        for name, selectors in list(self.selectors.items()):
            request = Request(
                process=process,
                selectors=selectors,
                counted=options.query.pair[1] if options.query.pair else None,
                min_duration_ns=options.recorded_min_duration_ns,
                aggregate=options.aggregate,
                span_limit=options.samples if options.aggregate else None,
                uretprobe=options.uretprobe,
                buffer_bytes=options.buffer_bytes,
                launched=launched,
                environment=environment or {},
                may_load_code=options.inject is not False,
                is_overview=self._is_overview,
                wait_for_binary=options.wait_for_binary,
            )
            try:
                with blamed_on(name):
                    self.sessions[name] = registry.collectors[name].resolve(request)
            except XprobeError as error:
                self._leave_out(name, error)
        self._require_a_session()

    def arm(self) -> None:
        self.start_ns = host_monotonic_ns()
        self._for_each(lambda session: session.arm())
        self._for_each(lambda session: session.start())

    def needs_injection(self) -> bool:
        return any(each.needs_injection() for each in self.sessions.values())

    def injection(self) -> Injection | None:
        return next(filter(None, (each.injection() for each in self.sessions.values())), None)

    def close(self) -> None:
        while self.sessions:
            name, session = self.sessions.popitem()
            with blamed_on(name):
                session.close()

    def selector_texts(self) -> list[str]:
        return list(dict.fromkeys(each.text for group in self.selectors.values() for each in group))

    def probes(self) -> list[Probe]:
        return [probe for session in self.sessions.values() for probe in session.probes()]

    def warnings(self) -> list[Notice]:
        left_out = [
            Notice(code="LEFT_OUT", message=f"Left out of the overview: {Notice.of(error).message}")
            for error in self._left_out
        ]
        return (
            self._advice
            + left_out
            + [each for s in self.sessions.values() for each in s.warnings()]
        )

    def _for_each(self, step: Callable[[Session], None]) -> None:
        for name, session in list(self.sessions.items()):
            try:
                with blamed_on(name):
                    step(session)
            except XprobeError as error:
                self._leave_out(name, error)
                self.sessions.pop(name).close()
        self._require_a_session()

    def _leave_out(self, name: str, error: XprobeError) -> None:
        """What the user named must be collected. The overview takes what it can get."""
        if not self._is_overview or error.exit_status == 3:
            raise error
        self._left_out.append(error)
        del self.selectors[name]

    def _require_a_session(self) -> None:
        if not self.sessions:
            raise (self._left_out or [_nothing_to_record()])[0]


def launch_environment(options: Options, own: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """`own`, and what the collectors that will record the command need in it."""
    registry, environment = Registry(), dict(own)
    selectors = options.query.selectors or _overview(registry, options, launched=True)
    for name in dict.fromkeys(map(registry.claimant, selectors)):
        with blamed_on(name):
            environment |= registry.collectors[name].launch_variables(environment)
    return environment


def _joins_overview(collector: Collector, options: Options, launched: bool) -> bool:
    return not collector.loads_code or (launched if options.inject is None else options.inject)


def _overview(registry: Registry, options: Options, launched: bool) -> list[Selector]:
    return [
        selector
        for collector in registry.collectors.values()
        if _joins_overview(collector, options, launched)
        for selector in map(parse_selector, collector.overview())
        if not options.aggregate or collector.can_aggregate(selector)
    ]


def _nothing_to_record() -> XprobeError:
    return XprobeError(
        Code.COLLECTOR_UNAVAILABLE,
        "No installed collector has an overview to record.",
        ["Name a selector with -e, or see `xprobe doctor`."],
    )
