"""What to record, and for how long."""

from dataclasses import dataclass, field

from xprobe.collectors.protocol import DEFAULT_FREQUENCY_HZ, PythonOptions
from xprobe.recording.pipeline.windows import Cycle
from xprobe.selectors import Query


@dataclass(frozen=True, kw_only=True)
class Options:
    query: Query
    match: str | None = None
    duration_ns: int | None = None
    samples: int | None = None
    max_events: int | None = None
    min_duration_ns: int | None = None
    aggregate: bool = False
    uretprobe: bool = False
    strict: bool = False
    buffer_bytes: int | None = None
    wait_for_binary: bool = False
    # --inject, --no-inject, or neither.
    inject: bool | None = None
    by_range: bool = False
    frequency_hz: int = DEFAULT_FREQUENCY_HZ
    blocking: bool = False
    python: PythonOptions = field(default_factory=PythonOptions)
    builtins: bool = False
    explain: bool = False
    # --children, --no-children, or neither.
    children: bool | None = None
    windows: tuple[Cycle, ...] = ()

    @property
    def recorded_min_duration_ns(self) -> int | None:
        """How long a pair is, is known only at analysis. Placing work takes its short launches."""
        return None if self.query.pair or self.by_range else self.min_duration_ns
