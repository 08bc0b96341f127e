"""Checks the recording flags, and turns them into a recording's options."""

from collections.abc import Sequence

from xprobe.analysis.measure.keys import selectors_needed
from xprobe.analysis.pairing.policies import expected_policy
from xprobe.cli.flags import optional_duration
from xprobe.cli.recording_flags import RecordingFlags
from xprobe.cli.value_flags import require_recordable, with_own_values
from xprobe.collectors.ebpf.options import EbpfOptions
from xprobe.collectors.injected.options import PythonOptions
from xprobe.collectors.sampling.options import DEFAULT_FREQUENCY_HZ, SamplingOptions
from xprobe.errors import usage_error
from xprobe.kinds import REQUEST_KINDS
from xprobe.recording.options import Grouping, Options
from xprobe.recording.pipeline.windows import parse_windows
from xprobe.selectors import Query
from xprobe.units import parse_size


def recording_options(
    query: Query,
    match: str | None,
    min_duration: str | None,
    given: RecordingFlags,
    *,
    aggregate: Grouping | None = None,
    same_thread: bool = False,
    by: Sequence[str] = (),
    by_values: Sequence[str] = (),
) -> Options:
    """Returns the options for a recording, or raises a usage error.

    With `--aggregate`, `aggregate` says what it is to keep apart.
    """
    # A policy that cannot work is refused now, and not after the recording.
    expected_policy(query, match)
    query = with_own_values(query)
    require_recordable(query, by_values)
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
        same_thread=same_thread,
        duration_ns=duration_ns,
        samples=given.samples,
        max_events=given.max_events,
        min_duration_ns=optional_duration(min_duration),
        aggregate=bool(aggregate),
        grouping=aggregate or Grouping(),
        strict=given.strict,
        buffer_bytes=buffer_bytes,
        inject=given.inject,
        by_range="range" in by,
        by_rank="rank" in by,
        needed_for_keys=selectors_needed(by),
        explain=given.explain,
        children=_follows_children(query, given),
        windows=parse_windows(given.window or ()),
        own=(
            EbpfOptions(uretprobe=given.uretprobe, wait_for_binary=given.wait_for_binary),
            SamplingOptions(
                frequency_hz=given.frequency or DEFAULT_FREQUENCY_HZ, blocking=given.blocking
            ),
            _python_options(query, given),
        ),
    )


def _follows_children(query: Query, given: RecordingFlags) -> bool | None:
    """Follows a server's workers unless told not to, since its own process may serve nothing."""
    has_requests = any(selector.kind in REQUEST_KINDS for selector in query.selectors)
    return True if has_requests and given.children is None else given.children


def _python_options(query: Query, given: RecordingFlags) -> PythonOptions:
    options = PythonOptions(
        include=tuple(given.include or ()),
        exclude=tuple(given.exclude or ()),
        labels=tuple(word for text in given.label or () for word in text.split(",")),
        only_profiled=given.only_profiled,
        builtins=given.builtins,
    )
    options.check(query.selectors)
    return options
