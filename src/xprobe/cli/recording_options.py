"""Checks the recording flags, and turns them into a recording's options."""

from collections.abc import Sequence

from xprobe.analysis.pairing.policies import expected_policy
from xprobe.cli.flags import optional_duration
from xprobe.cli.recording_flags import RecordingFlags
from xprobe.collectors.protocol import DEFAULT_FREQUENCY_HZ, PythonOptions
from xprobe.errors import usage_error
from xprobe.recording.options import Options
from xprobe.recording.pipeline.windows import parse_windows
from xprobe.selectors import Query
from xprobe.selectors.linear_regex import LinearRegex, Unsupported
from xprobe.selectors.regexes import compile_regex
from xprobe.text import shorten
from xprobe.units import parse_size

_LABELS = ("file", "line", "args")


def recording_options(
    query: Query,
    match: str | None,
    min_duration: str | None,
    given: RecordingFlags,
    *,
    aggregate: bool = False,
    by_range: bool = False,
) -> Options:
    expected_policy(query, match)  # fail now, not after recording
    duration_ns = optional_duration(given.duration)
    bounds = {"duration": duration_ns, "samples": given.samples, "max-events": given.max_events}
    for flag, bound in bounds.items():
        if bound is not None and not 0 < bound < 2**62:
            raise usage_error(f"--{flag} must be more than 0.", "Leave it out for no such bound.")
    buffer_bytes = None if given.buffer_size is None else parse_size(given.buffer_size)
    if buffer_bytes is not None and not 64 << 10 <= buffer_bytes <= 1 << 30:
        raise usage_error("--buffer-size must be from 64K to 1G.")
    return Options(
        query=query,
        match=match,
        duration_ns=duration_ns,
        samples=given.samples,
        max_events=given.max_events,
        min_duration_ns=optional_duration(min_duration),
        aggregate=aggregate,
        uretprobe=given.uretprobe,
        strict=given.strict,
        buffer_bytes=buffer_bytes,
        wait_for_binary=given.wait_for_binary,
        inject=given.inject,
        by_range=by_range,
        frequency_hz=given.frequency or DEFAULT_FREQUENCY_HZ,
        blocking=given.blocking,
        python=_python_options(query, given),
        builtins=given.builtins,
        explain=given.explain,
        children=given.children,
        windows=parse_windows(given.window or ()),
    )


def _python_options(query: Query, given: RecordingFlags) -> PythonOptions:
    options = PythonOptions(
        include=tuple(given.include or ()),
        exclude=tuple(given.exclude or ()),
        labels=tuple(word for each in given.label or () for word in each.split(",")),
        only_profiled=given.only_profiled,
    )
    if options != PythonOptions() and not any(each.kind == "python" for each in query.selectors):
        raise usage_error(
            "--include, --exclude, --label and --only-profiled are for Python functions.",
            "Select some, as with -e 'python:*:*'.",
        )
    if unknown := [each for each in options.labels if each not in _LABELS]:
        raise usage_error(f"{unknown[0]!r} is not a label.", f"Use {', '.join(_LABELS)}.")
    _check_regexes("--include", options.include)
    _check_regexes("--exclude", options.exclude)
    return options


def _check_regexes(flag: str, patterns: Sequence[str]) -> None:
    """Refuses any that is not valid, or that the target could not search with in linear time."""
    for pattern in patterns:
        try:
            compile_regex(pattern)
        except ValueError as error:
            raise usage_error(
                f"{pattern!r} is not a regular expression: {error}.",
                "It is searched for in MODULE:QUALNAME, as in '^json\\.' or ':_private$'.",
            ) from None
    try:
        if patterns:
            LinearRegex(patterns)
    except Unsupported as error:
        raise usage_error(
            f"The regular expression of {flag}, {shorten('|'.join(patterns))!r}, could hold up "
            f"the target: {error}.",
            error.remedy,
        ) from None
