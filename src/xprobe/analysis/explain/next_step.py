"""Proposes the command that looks closer at what `explain` found."""

from xprobe.analysis.explain.findings import Growth
from xprobe.analysis.measure.results import Measurement
from xprobe.capture.source import Source
from xprobe.masking import suggested_command
from xprobe.selectors import PairKey

# What to record next for each part, where its details name nothing closer.
_SELECTORS = {
    "on_cpu": "cpu:sample",
    "run_queue": "sched:run_queue",
    "gc": "python:gc",
    "gil": "python:sample",
    "page_fault": "cpu:sample",
    "gpu_wait": "cuda:kernel",
}


def next_command(
    source: Source, measurement: Measurement, growth: Growth, has_context: bool, key: PairKey | None
) -> str | None:
    """Returns a command that looks at the part that grew most, or None if no part did."""
    if not (parts := growth.ranked()):
        return None
    part = parts[0]
    closer = next((cause.selector for cause, _ in growth.grown(part) if cause.selector), None)
    if source.header and source.header.imported_from:
        # An imported trace cannot be recorded again, so the command reads the same file.
        words = ["measure", source.label]
        if closer:
            words += ["-e", closer]
    elif part == "unknown" and not has_context:
        words = ["explain", *_selecting(measurement)]
        if key and measurement.from_selector:
            words += _keying(source, key)
        words += _target(source, measurement)
    else:
        verb = "explain" if closer and part == "on_cpu" else "measure"
        selector = closer or _SELECTORS.get(part, "cpu:sample")
        words = [verb, "-e", selector, *_target(source, measurement)]
    return suggested_command(["xprobe", *words], source.keeps_secrets)


def _selecting(measurement: Measurement) -> list[str]:
    """Returns the flags that select a measurement's own events."""
    if measurement.from_selector:
        return ["--from", measurement.from_selector, "--to", measurement.to_selector or ""]
    return ["-e", measurement.selector or ""]


def _keying(source: Source, key: PairKey) -> list[str]:
    """Returns the flags that record a key again. On a file, it may have been given by its name."""
    recorded = (source.header and source.header.values) or {}
    start, end = (recorded.get(value.text, value.text) for value in (key.start, key.end))
    words = ["--key", start] if start == end else ["--key", start, "--to-key", end]
    return [*words, "--across-processes"] if key.across_processes else words


def _target(source: Source, measurement: Measurement) -> list[str]:
    """Returns the words that launch the command again if it has exited, or else attach to it."""
    header, footer = source.header, source.footer
    if header and isinstance(header.command, list) and footer and footer.exit_status is not None:
        return ["--", *header.command]
    pid = str(measurement.slowest[0].pid) if measurement.slowest else "PID"
    return ["--pid", pid, "--duration", "10s"]
