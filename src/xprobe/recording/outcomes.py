"""What several sessions come to together."""

from collections.abc import Iterable, Mapping, Sequence

from xprobe.collectors.bounded import add_warnings, merge_summaries
from xprobe.collectors.protocol import Session
from xprobe.collectors.sink import Sink
from xprobe.errors import XprobeError
from xprobe.events import Injection, Missed, Notice, Probe, Summary
from xprobe.missed import MissedLog
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector

# Why a session was not given a selector, by its text.
Lacking = Mapping[Session, Mapping[str, XprobeError]]
# A session takes these back if what they speak of turns up, so only the footer may keep them.
PROVISIONAL_WARNINGS = (NoticeCode.PYTHON_NOT_LOADED, NoticeCode.NVTX_NOT_LOADED)


def warnings_of(sessions: Sequence[Session], lacking: Lacking) -> list[Notice]:
    """That something is not loaded holds only if it is loaded in no process."""
    said = {each: each.warnings() for each in sessions}

    def holds(notice: Notice) -> bool:
        return notice.code not in PROVISIONAL_WARNINGS or all(
            notice.selector in lacking.get(session, ())
            or any((each.code, each.selector) == (notice.code, notice.selector) for each in own)
            for session, own in said.items()
        )

    first: dict[tuple[str, str | None, str], Notice] = {}
    for notice in (each for own in said.values() for each in own):
        # Each process may suggest other names.
        message = "" if notice.code in PROVISIONAL_WARNINGS else notice.message
        first.setdefault((notice.code, notice.selector, message), notice)
    return [each for each in first.values() if holds(each)]


def missed_of(sessions: Iterable[Session]) -> list[Missed]:
    log = MissedLog()
    log.extend(each for session in sessions for each in session.missed())
    return log.records()


def probes_of(sessions: Iterable[Session]) -> list[Probe]:
    """Each process measures the cost of a probe anew, and the first figure stands."""
    found: dict[str, Probe] = {}
    for probe in (each for session in sessions for each in session.probes()):
        key = probe.model_dump_json(exclude={"probe_cost_ns", "hit_cost_ns"})
        if key not in found or found[key].probe_cost_ns is None:
            found[key] = probe
    return list(found.values())


def injection_of(sessions: Iterable[Session]) -> Injection | None:
    return next(filter(None, (each.injection() for each in sessions)), None)


def clock_error_of(sessions: Iterable[Session]) -> int | None:
    return max(filter(None, (each.clock_error_ns() for each in sessions)), default=None)


def silences_of(sessions: Iterable[Session], lacking: Lacking) -> list[Notice] | None:
    """A selector is silent only if it was in every process that had it."""
    said = {each: own for each in sessions if (own := each.silences()) is not None}
    if not said:
        return None
    quiet_in = [
        {*lacking.get(session, ()), *(each.selector for each in own)}
        for session, own in said.items()
    ]
    first: dict[str | None, Notice] = {}
    for notice in (each for own in said.values() for each in own):
        first.setdefault(notice.selector, notice)
    return [each for text, each in first.items() if all(text in texts for texts in quiet_in)]


def failure_of(sessions: Iterable[Session]) -> XprobeError | None:
    """It is one only if every process failed."""
    failures = [each.failure() for each in sessions]
    return failures[0] if failures and all(failures) else None


def summaries_of(sessions: Iterable[Session]) -> list[Summary]:
    return merge_summaries(each for session in sessions for each in session.summaries())


class Ended(Session):
    """Stands for closed sessions, and keeps none: each holds descriptors and much memory."""

    def __init__(self, sessions: Sequence[Session], lacking: Lacking) -> None:
        self._probes, self._injection = probes_of(sessions), injection_of(sessions)
        self._clock_error_ns = clock_error_of(sessions)
        self._silences = silences_of(sessions, lacking)
        self._failure, self._summaries = failure_of(sessions), summaries_of(sessions)
        self._handed_over = sessions[0].handed_over()
        self._warnings: list[Notice] = []
        add_warnings(self._warnings, warnings_of(sessions, lacking))
        self._missed = missed_of(sessions)

    def probes(self) -> Sequence[Probe]:
        return self._probes

    def warnings(self) -> Sequence[Notice]:
        return self._warnings

    def injection(self) -> Injection | None:
        return self._injection

    def handed_over(self) -> Sequence[Selector]:
        return self._handed_over

    def clock_error_ns(self) -> int | None:
        return self._clock_error_ns

    def silences(self) -> Sequence[Notice] | None:
        return self._silences

    def failure(self) -> XprobeError | None:
        return self._failure

    def missed(self) -> Sequence[Missed]:
        return self._missed

    def summaries(self) -> Sequence[Summary]:
        return self._summaries

    def drain(self, sink: Sink) -> bool:
        return False
