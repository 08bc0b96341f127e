"""The command that looks closer at what `explain` found."""

from xprobe.analysis.explain.findings import Growth
from xprobe.analysis.measure.results import Measurement
from xprobe.capture.source import Source
from xprobe.masking import suggested_command

_SELECTORS = {
    "on_cpu": "cpu:sample",
    "run_queue": "sched:run_queue",
    "gc": "python:gc",
    "gil": "python:sample",
    "page_fault": "cpu:sample",
    "gpu_wait": "cuda:kernel",
}


def next_command(
    source: Source, measurement: Measurement, growth: Growth, has_context: bool
) -> str | None:
    if not (parts := growth.ranked()):
        return None
    part, header = parts[0], source.header
    closer = next((each.selector for each, _ in growth.grown(part) if each.selector), None)
    what = ["-e", closer or _SELECTORS.get(part, "cpu:sample")]
    if header and header.imported_from:
        return suggested_command(
            ["xprobe", "measure", source.label, *what * bool(closer)], source.keeps_secrets
        )
    verb = "explain" if closer and part == "on_cpu" else "measure"
    if part == "unknown" and not has_context:
        pair = ["--from", measurement.from_selector or "", "--to", measurement.to_selector or ""]
        verb, what = (
            "explain",
            pair if measurement.from_selector else ["-e", measurement.selector or ""],
        )
    target = ["--pid", str(measurement.slowest[0].pid if measurement.slowest else "PID")]
    target += ["--duration", "10s"]
    if (
        header
        and isinstance(header.command, list)
        and source.footer
        and source.footer.exit_status is not None
    ):
        target = ["--", *header.command]
    return suggested_command(["xprobe", verb, *what, *target], source.keeps_secrets)
