"""The first and the last line of a capture."""

import os
import uuid
from importlib.metadata import version
from pathlib import Path

from xprobe.collectors.clock import clock_pair, host_monotonic_ns
from xprobe.events import Footer, Header, Notice, Pair, Probe, Window
from xprobe.recording.options import Options
from xprobe.recording.outcomes import PROVISIONAL_WARNINGS, clock_error_of
from xprobe.recording.pipeline.sink import Totals
from xprobe.recording.plan import Plan
from xprobe.recording.processes.family import Family
from xprobe.text import valid_unicode


def make_header(
    family: Family, options: Options, plan: Plan, windows: list[Window] | None
) -> Header:
    host, pair, targets = os.uname(), options.query.pair, family.targets
    first = family.first_living_target()
    return Header(
        capture_id=str(uuid.uuid4()),
        host=valid_unicode(host.nodename),
        boot_id=Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        arch=host.machine,
        tool_version=version("xprobe"),
        command=first.command(),
        pid=first.pid,
        pids=[each.pid for each in targets] if len(targets) > 1 else None,
        children=family.follows or None,
        windows=windows,
        selectors=plan.selector_texts(),
        context=plan.context_texts() if options.explain else None,
        pair=pair and Pair(start=pair[0].text, end=pair[1].text, match=options.match),
        min_duration_ns=options.min_duration_ns,
        start_ns=plan.start_ns,
        injection=plan.injection(),
        clock_pairs=[clock_pair()],
        probes=_without_sites(plan.probes()),
        warnings=[each for each in plan.warnings() if each.code not in PROVISIONAL_WARNINGS],
    )


def make_footer(
    header: Header,
    plan: Plan,
    totals: Totals,
    stop_reason: str,
    exit_status: int | None,
    warnings: list[Notice],
) -> Footer:
    announced = {(probe.kind, probe.id) for probe in header.probes}
    late = [probe for probe in plan.probes() if (probe.kind, probe.id) not in announced]
    return Footer(
        events=totals.events,
        validated=totals.validated,
        dropped=dict(totals.dropped),
        stop_reason=stop_reason,
        exit_status=exit_status,
        end_ns=plan.interval.last_ns or host_monotonic_ns(),
        ends_together=plan.has_many() or None,
        missed=plan.missed() or None,
        clock_error_ns=clock_error_of(plan.sessions.values()),
        clock_pairs=[clock_pair()],
        probes=_without_sites(late),
        warnings=warnings,
    )


def _without_sites(probes: list[Probe]) -> list[Probe]:
    """`validate` prints the sites. In a capture they would only make the header long."""
    return [probe.model_copy(update={"sites": None, "reason": None}) for probe in probes]
