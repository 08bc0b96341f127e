"""Hands each selector to the collector that claims it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.protocol import Birth, Collector, Request, Session
from xprobe.collectors.registry import Registry, blamed_on
from xprobe.errors import Code, XprobeError, usage_error
from xprobe.events import Injection, Missed, Notice, Probe
from xprobe.missed import OTHER_PROCESSES, MissedLog
from xprobe.notices import NoticeCode
from xprobe.recording.options import Options
from xprobe.recording.outcomes import injection_of
from xprobe.recording.pipeline.interval import Interval
from xprobe.recording.processes.each_process import EachProcess
from xprobe.recording.processes.family import Family
from xprobe.recording.selection import choose_selectors, joins_overview
from xprobe.recording.selection import launch_environment as launch_environment
from xprobe.selectors import Selector
from xprobe.target.process.process import Process


class Plan:
    """The resolved, unarmed sessions of one recording, by collector name."""

    def __init__(
        self, family: Family, options: Options, environment: Mapping[bytes, bytes] | None = None
    ) -> None:
        """`environment` is that of a command that xprobe has launched."""
        launched = environment is not None
        self._family, process = family, family.targets[0]
        self.selectors: dict[str, list[Selector]] = {}
        self.sessions: dict[str, Session] = {}
        self.start_ns = 0
        self.interval = Interval()
        self._has_begun = False
        self._is_overview = not options.query.selectors
        self._left_out: list[XprobeError] = []
        self._registry = registry = Registry()
        self._taken_over: list[Selector] = []
        self._advice = [
            notice
            for collector in registry.collectors.values()
            if self._is_overview
            and options.inject is None
            and not options.aggregate
            and not joins_overview(collector, options, launched)
            for notice in collector.when_left_out(process)
        ]
        for selector in choose_selectors(registry, options, [] if launched else family.processes()):
            name = registry.claimant(selector)
            if options.aggregate and not registry.collectors[name].can_aggregate(selector):
                raise usage_error(
                    f"--aggregate cannot summarise {selector.text}.",
                    "Use it with uprobe:, syscall:, cuda:, span: and Python spans, or leave it "
                    "out.",
                )
            self.selectors.setdefault(name, []).append(selector)
        self._request = _request(family, options, environment)
        for name, selectors in list(self.selectors.items()):
            try:
                with blamed_on(name):
                    request = replace(self._request, selectors=selectors)
                    self.sessions[name] = _resolve(registry.collectors[name], request)
            except XprobeError as error:
                self._leave_out(name, error)
        self._require_a_session()
        self.take_over(is_armed=False)

    def arm(self) -> None:
        """Call `begin` next."""
        self.start_ns = host_monotonic_ns()
        self._for_each(self._arm)
        self.take_over(is_armed=True)
        self._for_each(lambda session: session.start())
        self.take_over(is_armed=True)

    def begin(self) -> None:
        """Opens the interval in which events count."""
        if self._starts_together():
            now_ns = host_monotonic_ns()
            self.tell(lambda session: session.begin(now_ns))
            self.start_ns = self.interval.first_ns = host_monotonic_ns()
        self._has_begun = True

    def stop(self) -> None:
        """Closes the interval first, since a session can take long to stop."""
        if self.has_many():
            self.interval.last_ns = host_monotonic_ns()
            self.tell(lambda session: session.suspend())
        # A target runs faster once its uprobes are out, and would fill the agent's ring meanwhile.
        in_target = {name for name, each in self._registry.collectors.items() if each.loads_code}
        for name in sorted(self.sessions, key=lambda name: name not in in_target):
            with blamed_on(name):
                self.sessions[name].stop()

    def has_many(self) -> bool:
        """Whether events come from sessions that are armed, drained and stopped one by one."""
        sessions = self.sessions.values()
        return len(sessions) > 1 or any(isinstance(each, EachProcess) for each in sessions)

    def _starts_together(self) -> bool:
        """A launched command is held until every session is armed, and so needs no help."""
        return self.has_many() and not self._request.launched

    def _arm(self, session: Session) -> None:
        session.arm()
        if self._starts_together():
            session.suspend()

    def take_over(self, is_armed: bool) -> None:
        """Gives what sessions have handed over to a collector that can stand in."""
        handed = [each for s in self.sessions.values() for each in s.handed_over()]
        if not (selectors := [each for each in handed if each not in self._taken_over]):
            return
        self._taken_over += selectors
        name, collector = self._registry.stand_in_for(selectors[0])
        # By now a launched command is running.
        first, *rest = self._family.processes() or self._family.targets
        request = replace(
            self._request,
            selectors=selectors,
            launched=self._request.launched and not is_armed,
            process=first,
            others=(),
            descendants=rest,
        )
        try:
            with blamed_on(name), ExitStack() as on_failure:
                session = _resolve(collector, request)
                on_failure.callback(session.close)
                if is_armed:
                    session.arm()
                    if not self._has_begun and not self._request.launched:
                        session.suspend()
                on_failure.pop_all()
        except XprobeError as error:
            if not self._may_leave_out(selectors, error):
                raise
            self._advice += [Notice.left_out(error, self._is_overview, s.text) for s in selectors]
            return
        self.sessions[f"{name}.fallback"], self.selectors[f"{name}.fallback"] = session, selectors

    def wakeup_fds(self) -> list[int]:
        return [fd for each in self.sessions.values() if (fd := each.wakeup_fd()) is not None]

    def held_ns(self) -> int:
        return sum(each.held_ns() for each in self.sessions.values())

    def births(self) -> dict[int, Birth]:
        return {pid: birth for s in self.sessions.values() for pid, birth in s.births().items()}

    def admit(self, process: Process) -> None:
        self.tell(lambda session: session.admit(process))

    def release(self, pid: int) -> None:
        self.tell(lambda session: session.release(pid))

    def images_changed(self, process: Process) -> None:
        self.tell(lambda session: session.images_changed_in(process))

    def catch_up(self, waits: bool = False) -> None:
        self.tell(lambda each: each.catch_up(waits) if isinstance(each, EachProcess) else None)

    def missed(self) -> list[Missed]:
        """Once it has stopped: of the selectors that were named, and within the interval."""
        named, log = self.selector_texts(), MissedLog()
        for each in (each for session in self.sessions.values() for each in session.missed()):
            start_ns, end_ns = each.start_ns, each.end_ns
            if each.pid != OTHER_PROCESSES:
                start_ns = max(start_ns, self.start_ns)
                end_ns = min(end_ns, self.interval.last_ns or end_ns)
            log.add(each.pid, [text for text in named if text in each.selectors], start_ns, end_ns)
        return log.records()

    def tell(self, step: Callable[[Session], None]) -> None:
        for name, session in self.sessions.items():
            with blamed_on(name):
                step(session)

    def needs_injection(self) -> bool:
        return any(each.needs_injection() for each in self.sessions.values())

    def injection(self) -> Injection | None:
        return injection_of(self.sessions.values())

    def close(self) -> None:
        while self.sessions:
            name, session = self.sessions.popitem()
            with blamed_on(name):
                session.close()

    def why_empty(self) -> XprobeError | None:
        """For an overview that got nothing: its want of rights is then the real outcome."""
        return next((each for each in self._left_out if each.code == Code.PERMISSION_DENIED), None)

    def selector_texts(self) -> list[str]:
        named = (each for group in self.selectors.values() for each in group if not each.is_context)
        return list(dict.fromkeys(each.text for each in named))

    def context_texts(self) -> list[str]:
        """Of those that are really being recorded."""
        lacking = {each.selector for each in self.warnings() if each.code == NoticeCode.LEFT_OUT}
        context = (each for group in self.selectors.values() for each in group if each.is_context)
        return list(dict.fromkeys(each.text for each in context if each.text not in lacking))

    def probes(self) -> list[Probe]:
        return [probe for session in self.sessions.values() for probe in session.probes()]

    def warnings(self) -> list[Notice]:
        left_out = [Notice.left_out(error, self._is_overview) for error in self._left_out]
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

    def _may_leave_out(self, selectors: Sequence[Selector], error: XprobeError) -> bool:
        """What the user named must be collected. The overview and context take what they can."""
        is_optional = self._is_overview or all(each.is_context for each in selectors)
        return is_optional and not error.is_target_gone

    def _leave_out(self, name: str, error: XprobeError) -> None:
        if not self._may_leave_out(self.selectors[name], error):
            raise error
        self._left_out.append(error)
        del self.selectors[name]

    def _require_a_session(self) -> None:
        if not self.sessions:
            raise self.why_empty() or (self._left_out or [_nothing_to_record()])[0]


def _request(
    family: Family, options: Options, environment: Mapping[bytes, bytes] | None
) -> Request:
    """With no selectors yet."""
    return Request(
        process=family.targets[0],
        selectors=(),
        counted=options.query.pair[1] if options.query.pair else None,
        min_duration_ns=options.recorded_min_duration_ns,
        aggregate=options.aggregate,
        span_limit=options.samples if options.aggregate else None,
        uretprobe=options.uretprobe,
        buffer_bytes=options.buffer_bytes,
        launched=environment is not None,
        environment=environment or {},
        may_load_code=options.inject is not False,
        is_overview=not options.query.selectors,
        with_ranges=options.by_range,
        with_launches=any(each.is_host_span for each in options.query.selectors),
        wait_for_binary=options.wait_for_binary,
        frequency_hz=options.frequency_hz,
        blocking=options.blocking,
        python=options.python,
        others=family.targets[1:],
        descendants=family.descendants(),
        children=family.follows,
    )


def _resolve(collector: Collector, request: Request) -> Session:
    is_one = len(request.processes) == 1 and not request.children
    if is_one or collector.takes_many(request):
        return collector.resolve(request)
    return EachProcess(collector, request)


def _nothing_to_record() -> XprobeError:
    return XprobeError(
        Code.COLLECTOR_UNAVAILABLE,
        "No installed collector has an overview to record.",
        ["Name a selector with -e, or see `xprobe doctor`."],
    )
