"""Failures that a user can act on. Each carries its code, remedy and exit status."""

from collections.abc import Iterable, Mapping
from enum import StrEnum, auto
from typing import Any


class Code(StrEnum):
    @staticmethod
    def _generate_next_value_(name: str, *_: Any) -> str:
        return name

    AGENT_IN_USE = auto()
    AMBIGUOUS_PAIRING = auto()
    BINARY_NOT_MAPPED = auto()
    CLOCK_ALIGNMENT_FAILED = auto()
    COLLECTOR_FAILED = auto()
    COLLECTOR_UNAVAILABLE = auto()
    CUPTI_IN_USE = auto()
    CUPTI_NOT_AVAILABLE = auto()
    FEATURE_UNAVAILABLE = auto()
    INJECTION_FAILED = auto()
    INTERNAL_ERROR = auto()
    INTERRUPTED = auto()
    INVALID_CAPTURE = auto()
    INVALID_CORRELATION_POLICY = auto()
    INVALID_EVENT_SELECTOR = auto()
    INVALID_QUERY = auto()
    INVALID_USAGE = auto()
    LAUNCH_FAILED = auto()
    LIMIT_EXCEEDED = auto()
    NO_MATCHED_SAMPLES = auto()
    PERMISSION_DENIED = auto()
    PROFILER_IN_USE = auto()
    SYMBOL_NOT_FOUND = auto()
    TARGET_EXITED = auto()
    TARGET_NOT_FOUND = auto()
    TARGET_REUSED = auto()
    TOO_FEW_SAMPLES = auto()
    UNSUPPORTED_BINARY = auto()
    UNSUPPORTED_CUDA_VERSION = auto()
    UNSUPPORTED_INTERPRETER = auto()
    UNSUPPORTED_PROBE_SITE = auto()
    WRITE_FAILED = auto()


_EXIT_STATUS: dict[str, int] = {
    Code.INVALID_CORRELATION_POLICY: 2,
    Code.INVALID_EVENT_SELECTOR: 2,
    Code.INVALID_QUERY: 2,
    Code.INVALID_USAGE: 2,
    Code.TARGET_EXITED: 3,
    Code.TARGET_NOT_FOUND: 3,
    Code.TARGET_REUSED: 3,
    Code.PERMISSION_DENIED: 4,
}


class XprobeError(Exception):
    """`code` is a `Code`, or a plug-in's own string. `details` must be JSON-serialisable."""

    def __init__(
        self,
        code: str,
        message: str,
        hints: Iterable[str] = (),
        details: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hints = list(hints)
        self.details = dict(details or {})
        self.exit_status = 5 if isinstance(self, Verdict) else _EXIT_STATUS.get(code, 1)


class Verdict(XprobeError):
    """The command worked, and what it found fails: a limit was crossed, or a capture has faults."""


def usage_error(message: str, *hints: str) -> XprobeError:
    return XprobeError(Code.INVALID_USAGE, message, hints)
