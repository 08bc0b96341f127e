"""Defines what the results of all the commands that read a capture have in common."""

from xprobe.events import Model


class CaptureQuality(Model):
    """Says how much was recorded, and how much is known to be missing."""

    events: int
    dropped: int
    complete: bool
    min_duration_ns: int | None = None
    # The conditions that instances had to pass, and how many in the capture did not.
    where: list[str] | None = None
    left_out: int | None = None
    skipped_lines: int | None = None
    # For how long processes that were to be recorded ran unrecorded, added up over them.
    missed_ns: int | None = None
    # How far a CUDA event's time may be off the host's clock.
    clock_error_ns: int | None = None
