"""Makes the header and the footer, which are the first and the last line of a capture."""

import os
import sys
import uuid
from collections.abc import Collection, Iterable
from importlib.metadata import version
from pathlib import Path

from xprobe.collectors.clock import clock_pair, host_monotonic_ns
from xprobe.collectors.session import FinalReport
from xprobe.events import Footer, Header, Missed, Notice, Pair, Probe, Window
from xprobe.missed import MissedLog, within
from xprobe.process_notices import separated
from xprobe.recording.options import Options
from xprobe.recording.pipeline.sink import Totals
from xprobe.recording.processes.family import Family
from xprobe.recording.processes.merging import PROVISIONAL_WARNINGS, merge_statuses
from xprobe.recording.sessions import Sessions
from xprobe.target.runtimes.gpus import has_gpu_driver
from xprobe.text import valid_unicode


def make_header(
    family: Family, options: Options, sessions: Sessions, windows: list[Window] | None
) -> Header:
    host, query, targets = os.uname(), options.query, family.targets
    first = family.first_living_target()
    warnings = sessions.warnings()
    return Header(
        capture_id=str(uuid.uuid4()),
        host=valid_unicode(host.nodename),
        boot_id=Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        arch=host.machine,
        tool_version=version("xprobe"),
        command=first.command(),
        pid=first.pid,
        pids=[target.pid for target in targets] if len(targets) > 1 else None,
        children=family.follows_children or None,
        windows=windows,
        selectors=sessions.named_texts(),
        context=sessions.context_texts() if options.explain or options.needed_for_keys else None,
        finds_unit=options.finds_unit or None,
        pair=_pair(options),
        spans=[one.text for one in query.spans] if query.pair and query.spans else None,
        values={value.name: value.text for value in query.values_and_keys} or None,
        where=[condition.text for condition in query.where] or None,
        min_duration_ns=options.min_duration_ns,
        start_ns=sessions.start_ns,
        injection=merge_statuses(sessions.by_name.values()).injection,
        has_gpu=has_gpu_driver(),
        clock_pairs=[clock_pair()],
        probes=_without_sites(sessions.probes()),
        warnings=[one for one in separated(warnings) if one.code not in PROVISIONAL_WARNINGS],
    )


def make_footer(
    header: Header,
    sessions: Sessions,
    reports: Collection[FinalReport],
    totals: Totals,
    stop_reason: str,
    exit_status: int | None,
    warnings: list[Notice],
) -> Footer:
    """Makes the footer. Of the probes, it has only those that the header lacks."""
    missed = [gap for report in reports for gap in report.missed]
    return Footer(
        events=totals.events,
        validated=totals.validated,
        dropped=dict(totals.dropped),
        stop_reason=stop_reason,
        exit_status=exit_status,
        end_ns=sessions.interval.last_ns or host_monotonic_ns(),
        ends_together=sessions.are_several() or None,
        missed=missed_times(sessions, missed, sessions.named_texts()) or None,
        missed_context=missed_times(sessions, missed, sessions.context_texts()) or None,
        clock_error_ns=max((report.clock_error_ns or 0 for report in reports), default=0) or None,
        clock_pairs=[clock_pair()],
        probes=_late_probes(header, sessions),
        warnings=[notice for notice in separated(warnings) if notice not in header.warnings],
    )


def interim_footer(header: Header, sessions: Sessions, warnings: list[Notice]) -> Footer:
    """Makes a footer with the probes, warnings and missed times of a recording that is still on."""
    by_line = {notice.line(): notice for notice in separated([*warnings, *sessions.warnings()])}
    for notice in header.warnings:
        by_line.pop(notice.line(), None)
    missed = sessions.missed_until(host_monotonic_ns())
    return Footer(
        missed=missed_times(sessions, missed, sessions.named_texts()) or None,
        missed_context=missed_times(sessions, missed, sessions.context_texts()) or None,
        probes=_late_probes(header, sessions),
        warnings=list(by_line.values()),
    )


def _late_probes(header: Header, sessions: Sessions) -> list[Probe]:
    """Returns the probes that the header lacks."""
    announced = {(probe.kind, probe.id) for probe in header.probes}
    return _without_sites([one for one in sessions.probes() if (one.kind, one.id) not in announced])


def missed_times(
    sessions: Sessions, missed: Iterable[Missed], selectors: list[str]
) -> list[Missed]:
    """Returns when these selectors were missed, cut to the interval in which events count."""
    log = MissedLog()
    for gap in within(missed, sessions.start_ns, sessions.interval.last_ns or sys.maxsize) or ():
        texts = [text for text in selectors if text in gap.selectors]
        log.add(gap.pid, texts, gap.start_ns, gap.end_ns)
    return log.records()


def _pair(options: Options) -> Pair | None:
    if not options.query.pair:
        return None
    start, end = options.query.pair
    pair = Pair(start=start.text, end=end.text, match=options.match)
    if key := options.query.key:
        pair.key, pair.to_key = key.start.name, key.end.name
        pair.across_processes = key.across_processes or None
    pair.same_thread = options.same_thread or None
    return pair


def _without_sites(probes: list[Probe]) -> list[Probe]:
    """Drops the sites, which `validate` prints, and which would only make a header long."""
    return [probe.model_copy(update={"sites": None, "reason": None}) for probe in probes]
