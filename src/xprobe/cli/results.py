"""What the commands other than `measure` print under `--json`."""

from typing import Any

from xprobe.collectors.protocol import Check, Listing
from xprobe.errors import XprobeError
from xprobe.events import Model, Notice, Probe, Result
from xprobe.text import valid_unicode


class ErrorReport(Model):
    code: str
    message: str
    hints: list[str]
    details: dict[str, Any]


class Failure(Result):
    error: ErrorReport

    @classmethod
    def of(cls, error: XprobeError) -> "Failure":
        fields = {key: _valid(getattr(error, key)) for key in ErrorReport.model_fields}
        return cls(ok=False, error=ErrorReport(**fields))


def _valid(value: Any) -> Any:
    """An error may quote an argument that is not UTF-8."""
    if isinstance(value, dict):
        return {_valid(key): _valid(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_valid(item) for item in value]
    return valid_unicode(str(value)) if isinstance(value, str) else value


class DoctorResult(Result):
    checks: list[Check]


class ListResult(Result):
    selectors: list[Listing]
    warnings: list[Notice]


class ValidateResult(Result):
    pid: int
    start_time: int
    selectors: list[str]
    match: str
    needs_injection: bool
    probes: list[Probe]
    warnings: list[Notice]


class TracedCapture(Model):
    path: str
    events: int
    dropped: int
    complete: bool


class TraceResult(Result):
    pid: int
    stop_reason: str | None
    duration_ns: int
    capture: TracedCapture
    warnings: list[Notice]
