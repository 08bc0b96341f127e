"""Merges what the sessions of one collector report, where each session has its own process."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

from xprobe.collectors.bounded import add_warnings, merge_summaries
from xprobe.collectors.session import FinalReport, LiveStatus, Session
from xprobe.collectors.sink import Sink
from xprobe.common_notices import Tally, ValueMissing, added_up
from xprobe.errors import XprobeError
from xprobe.events import Missed, Notice, Probe
from xprobe.missed import MissedLog
from xprobe.notices import NoticeCode
from xprobe.process_notices import joined, of_process, wording

# For each session, the texts of the selectors that its process could not take, and why not.
Refusals = Mapping[Session, Mapping[str, XprobeError]]
# The process that a session's warnings are about, where it has only one.
Owners = Mapping[object, int]
# A session takes these back if the thing is loaded later, so only the footer may keep them.
PROVISIONAL_WARNINGS = (NoticeCode.PYTHON_NOT_LOADED, NoticeCode.NVTX_NOT_LOADED)


def merge_warnings(
    sessions: Sequence[Session], refusals: Refusals, owners: Owners | None = None
) -> list[Notice]:
    """Returns each distinct warning once, with the pids of the processes that gave it.

    "Not loaded" is kept only if every process says so. Counts are added up, and a value that only
    some processes lack is reported as just that.
    """
    warnings = {session: session.warnings() for session in sessions}

    def is_true_everywhere(notice: Notice) -> bool:
        for session, own in warnings.items():
            agrees = (notice.code, notice.selector) in [(one.code, one.selector) for one in own]
            if not agrees and notice.selector not in refusals.get(session, ()):
                return False
        return True

    distinct: dict[Hashable, Notice] = {}
    tallies: list[Notice] = []

    def add(key: Hashable, notice: Notice, session: Session) -> None:
        notice = of_process(notice, owners.get(session) if owners else None)
        distinct[key] = joined(distinct.get(key, notice), notice)

    for session, own in warnings.items():
        for notice in own:
            if isinstance(notice, Tally):
                tallies.append(notice)
                continue
            # Each process may suggest other names for what it lacks.
            if notice.code in PROVISIONAL_WARNINGS:
                distinct.setdefault((notice.code, notice.selector), notice)
            elif isinstance(notice, ValueMissing):
                add((notice.code, notice.selector, str(notice.names)), notice, session)
            else:
                add(wording(notice), notice, session)
    kept = [
        _allowing_for_others(notice, sessions)
        for notice in distinct.values()
        if notice.code not in PROVISIONAL_WARNINGS or is_true_everywhere(notice)
    ]
    return kept + added_up(tallies)


def _allowing_for_others(notice: Notice, sessions: Sequence[Session]) -> Notice:
    """Softens "cannot be read" where another process does have the value."""
    probes = (probe for session in sessions for probe in session.probes())
    if not (isinstance(notice, ValueMissing) and notice.is_belied_by(probes)):
        return notice
    message = notice.message if notice.pids else f"In some processes, {notice.message}"
    return Notice.model_validate(notice.model_dump(exclude_unset=True) | {"message": message})


def merge_probes(sessions: Iterable[Session]) -> list[Probe]:
    """Returns each distinct probe once, with the first cost that was measured for it."""
    distinct: dict[str, Probe] = {}
    for session in sessions:
        for probe in session.probes():
            key = probe.model_dump_json(exclude={"probe_cost_ns", "hit_cost_ns"})
            if key not in distinct or distinct[key].probe_cost_ns is None:
                distinct[key] = probe
    return list(distinct.values())


def merge_statuses(sessions: Iterable[Session]) -> LiveStatus:
    """Returns whether any of the sessions needs injection, and the first injection made."""
    statuses = [session.live_status() for session in sessions]
    return LiveStatus(
        needs_injection=any(status.needs_injection for status in statuses),
        injection=next((status.injection for status in statuses if status.injection), None),
    )


def merge_reports(sessions: Sequence[Session], refusals: Refusals) -> FinalReport:
    """Returns one report for all the processes. It has a failure only if every one failed."""
    by_session = {session: session.final_report() for session in sessions}
    reports = by_session.values()
    missed = MissedLog()
    for report in reports:
        missed.extend(report.missed)
    failures = [report.failure for report in reports]
    return FinalReport(
        never_fired=_never_fired_anywhere(by_session, refusals),
        missed=missed.records(),
        failure=failures[0] if failures and all(failures) else None,
        summaries=merge_summaries(summary for report in reports for summary in report.summaries),
        clock_error_ns=max((report.clock_error_ns or 0 for report in reports), default=0) or None,
    )


def _never_fired_anywhere(
    reports: Mapping[Session, FinalReport], refusals: Refusals
) -> list[Notice] | None:
    """Returns the first notice for each selector that fired in none of the processes."""
    first: dict[str | None, Notice] = {}
    idle_by_session: list[set[str | None]] = []
    for session, report in reports.items():
        if report.never_fired is None:
            continue
        for notice in report.never_fired:
            first.setdefault(notice.selector, notice)
        texts = {notice.selector for notice in report.never_fired}
        idle_by_session.append({*texts, *refusals.get(session, ())})
    if not idle_by_session:
        return None
    idle_everywhere = set.intersection(*idle_by_session)
    return [notice for text, notice in first.items() if text in idle_everywhere]


class ClosedSessions(Session):
    """Keeps the reports of closed sessions, so that their descriptors and memory can be freed."""

    def __init__(
        self, sessions: Sequence[Session], refusals: Refusals, owners: Owners | None = None
    ) -> None:
        self._probes = merge_probes(sessions)
        self._status = LiveStatus(injection=merge_statuses(sessions).injection)
        self._report = merge_reports(sessions, refusals)
        self._warnings: list[Notice] = []
        add_warnings(self._warnings, merge_warnings(sessions, refusals, owners))

    def probes(self) -> Sequence[Probe]:
        return self._probes

    def warnings(self) -> Sequence[Notice]:
        return self._warnings

    def live_status(self) -> LiveStatus:
        return self._status

    def missed_until(self, now_ns: int) -> list[Missed]:
        return [*self._report.missed]

    def final_report(self) -> FinalReport:
        return self._report

    def drain(self, sink: Sink) -> bool:
        return False
