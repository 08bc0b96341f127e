"""Makes the sessions that a plan calls for, and arms, stops and closes them together."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from xprobe import progress
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.protocol import Request
from xprobe.collectors.registry import blamed_on
from xprobe.collectors.session import FinalReport, LiveStatus, Session
from xprobe.common_notices import left_out_notice
from xprobe.errors import Code, XprobeError
from xprobe.events import Missed, Notice, Probe
from xprobe.notices import NoticeCode
from xprobe.recording.missing_values import require_values
from xprobe.recording.pipeline.interval import Interval
from xprobe.recording.plan import Plan
from xprobe.recording.processes.family import Family
from xprobe.recording.processes.per_process import PerProcessSession
from xprobe.selectors import Selector


class Sessions:
    """Holds the sessions of one recording, each under the name of its collector.

    What the user named must be recorded, or the recording fails. A session that has only the
    overview or context may be left out, with a warning.
    """

    def __init__(
        self, plan: Plan, family: Family, environment: Mapping[bytes, bytes] | None = None
    ) -> None:
        """Resolves the plan, and touches no process. Only a launched command has `environment`."""
        self._plan, self._family = plan, family
        self._is_launched, self._is_overview = environment is not None, plan.options.is_overview
        self._request = Request(
            process=family.targets[0],
            selectors=(),
            options=plan.options,
            launched=self._is_launched,
            environment=environment or {},
            others=family.targets[1:],
            descendants=family.descendants(),
            children=family.follows_children,
        )
        self.by_name: dict[str, Session] = {}
        self.selectors = plan.first_choices()
        self.other_ends = plan.other_ends
        self.start_ns = 0
        self.interval = Interval()
        self._has_started = self._has_begun = False
        self._notices = plan.advice()
        self._left_out: list[XprobeError] = []
        # Selectors that a session has given back, by the collector that gets them next.
        self._declined: dict[str, list[Selector]] = {}
        self._while_recording = ExitStack()
        with progress.step("resolving selectors"):
            self._resolve_first_choices()
            self._add_fallbacks(self._resolve_fallback)
        try:
            require_values(plan.options.query, self.warnings(), self.probes())
        except XprobeError:
            self.close()
            raise

    @progress.step("arming")
    def arm(self) -> None:
        """Arms and starts every session. Nothing counts until `begin`."""
        self.start_ns = host_monotonic_ns()
        self._call_or_leave_out(self._arm)
        self.arm_fallbacks()
        self._call_or_leave_out(lambda session: session.start())
        self._has_started = True
        self.arm_fallbacks()

    def begin(self) -> None:
        """Opens the interval in which events count."""
        # What is armed from here on must not draw over the recording's status, or its command.
        self._while_recording.enter_context(progress.reported_to(None))
        if self._must_start_together():
            now_ns = host_monotonic_ns()
            self.call_each(lambda session: session.begin(now_ns))
            self.start_ns = self.interval.first_ns = host_monotonic_ns()
            self.announce_opening(self.start_ns)
        self._has_begun = True

    def announce_opening(self, opening_ns: int) -> None:
        """Tells the sessions from when events are kept."""
        self.call_each(lambda session: session.on_opening(opening_ns))

    def arm_fallbacks(self) -> None:
        """Gives new sessions to the selectors that armed sessions have declined."""
        self._add_fallbacks(self._arm_fallback)

    def stop(self) -> None:
        """Closes the interval, and then stops the sessions, which can take long."""
        if self.are_several():
            self.interval.last_ns = host_monotonic_ns()
            self.call_each(lambda session: session.suspend())
        # Sessions inside the target stop first. The target runs faster once the kernel's probes
        # are out, and would overflow their buffers.
        inside = [name for name, collector in self._plan.collectors.items() if collector.loads_code]
        for name in sorted(self.by_name, key=lambda name: name not in inside):
            with blamed_on(name):
                self.by_name[name].stop()

    def close(self) -> None:
        """Closes every session, the last one first, even if one of them fails."""
        with self._while_recording, ExitStack() as stack:
            for name, session in self.by_name.items():
                stack.callback(_close, name, session)
            self.by_name = {}

    def call_each(self, step: Callable[[Session], None]) -> None:
        for name, session in self.by_name.items():
            with blamed_on(name):
                step(session)

    def are_several(self) -> bool:
        """Says whether events come from more than one session, counting those of each process."""
        sessions = self.by_name.values()
        return len(sessions) > 1 or any(isinstance(one, PerProcessSession) for one in sessions)

    def statuses(self) -> list[LiveStatus]:
        return [session.live_status() for session in self.by_name.values()]

    def missed_until(self, now_ns: int) -> list[Missed]:
        return [gap for session in self.by_name.values() for gap in session.missed_until(now_ns)]

    def final_reports(self) -> dict[str, FinalReport]:
        return {name: session.final_report() for name, session in self.by_name.items()}

    def probes(self) -> list[Probe]:
        return [probe for session in self.by_name.values() for probe in session.probes()]

    def warnings(self) -> list[Notice]:
        notices = list(self._notices)
        notices += [left_out_notice(error, self._is_overview) for error in self._left_out]
        for session in self.by_name.values():
            notices += session.warnings()
        return notices

    def named_texts(self) -> list[str]:
        """Returns the selectors that the user named, or that the overview has."""
        return self._texts(is_context=False)

    def context_texts(self) -> list[str]:
        """Returns the context selectors that are really being recorded."""
        warnings = self.warnings()
        left_out = {notice.selector for notice in warnings if notice.code == NoticeCode.LEFT_OUT}
        return [text for text in self._texts(is_context=True) if text not in left_out]

    def denied_permission(self) -> XprobeError | None:
        """Returns the error of a session that was left out for lack of privilege, if one was."""
        denials = (error for error in self._left_out if error.code == Code.PERMISSION_DENIED)
        return next(denials, None)

    def _texts(self, is_context: bool) -> list[str]:
        selectors = (selector for group in self.selectors.values() for selector in group)
        return list(dict.fromkeys(one.text for one in selectors if one.is_context == is_context))

    def _resolve_first_choices(self) -> None:
        for name, selectors in list(self.selectors.items()):
            try:
                request = replace(self._request, selectors=selectors)
                self.by_name[name] = self._resolve(name, request)
            except XprobeError as error:
                self._leave_out(name, error)
        self._require_a_session()

    def _add_fallbacks(self, make: Callable[[str, Sequence[Selector]], Session]) -> None:
        """Gives the declined selectors to new sessions, which `make` returns.

        They join no session that exists. A fall-back may probe the very code that another selector
        does, and each must get its own events.
        """
        while self._declined:
            collector, selectors = self._declined.popitem()
            try:
                session = make(collector, selectors)
            except XprobeError as error:
                if not self._may_leave_out(selectors, error):
                    raise
                for selector in selectors:
                    self._notices.append(left_out_notice(error, self._is_overview, selector.text))
                continue
            name = f"{collector}.fallback"
            while name in self.by_name:
                name += ".fallback"
            self.by_name[name], self.selectors[name] = session, selectors

    def _resolve_fallback(self, name: str, selectors: Sequence[Selector]) -> Session:
        return self._resolve(name, replace(self._request, selectors=selectors))

    def _resolve(self, name: str, request: Request) -> Session:
        collector = self._plan.collectors[name]
        request = replace(request, decline=partial(self._on_decline, name))
        has_one_process = len(request.processes) == 1 and not request.children
        with blamed_on(name):
            if has_one_process or collector.takes_many(request):
                return collector.resolve(request)
            return PerProcessSession(collector, request)

    def _on_decline(self, name: str, selectors: Sequence[Selector], warning: Notice | None) -> None:
        """Queues selectors for the next collector, as this may be called in a session's drain."""
        for selector in selectors:
            self._declined.setdefault(self._plan.next_choice(selector, name), []).append(selector)
        if warning:
            self._notices.append(warning)

    def _arm(self, session: Session) -> None:
        session.arm()
        if self._must_start_together():
            session.suspend()

    def _arm_fallback(self, name: str, selectors: Sequence[Selector]) -> Session:
        """Returns a session for the present processes, brought to the state of the others."""
        first, *rest = self._family.processes() or self._family.targets
        request = replace(
            self._request,
            selectors=selectors,
            launched=False,
            process=first,
            others=(),
            descendants=rest,
        )
        session = self._resolve(name, request)
        with blamed_on(name), ExitStack() as on_failure:
            on_failure.callback(session.close)
            session.arm()
            if not self._has_begun and not self._is_launched:
                session.suspend()
            if self._has_started:
                session.start()
            on_failure.pop_all()
        return session

    def _must_start_together(self) -> bool:
        """Says whether `begin` is needed. A launched command is held until all are armed anyway."""
        return self.are_several() and not self._is_launched

    def _call_or_leave_out(self, step: Callable[[Session], None]) -> None:
        for name, session in list(self.by_name.items()):
            try:
                with blamed_on(name):
                    step(session)
            except XprobeError as error:
                self._leave_out(name, error)
                self.by_name.pop(name).close()
        self._require_a_session()

    def _may_leave_out(self, selectors: Sequence[Selector], error: XprobeError) -> bool:
        return self._plan.options.are_optional(selectors) and not error.is_target_gone

    def _leave_out(self, name: str, error: XprobeError) -> None:
        """Goes on without a collector that has failed, or raises its error if it is needed."""
        if not self._may_leave_out(self.selectors[name], error):
            raise error
        self._left_out.append(error)
        del self.selectors[name]

    def _require_a_session(self) -> None:
        options = self._plan.options
        # With only context, `explain` would find no unit of work where it could not look for one.
        needs_candidate = options.finds_unit and not options.following and self._left_out
        if self.named_texts() if needs_candidate else self.by_name:
            return
        if self._left_out:
            raise self.denied_permission() or self._left_out[0]
        raise XprobeError(
            Code.COLLECTOR_UNAVAILABLE,
            "No installed collector has an overview to record.",
            ["Name a selector with -e, or see `xprobe doctor`."],
        )


def _close(name: str, session: Session) -> None:
    with blamed_on(name):
        session.close()
