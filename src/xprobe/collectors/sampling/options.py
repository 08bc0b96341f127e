"""Holds the options that only the samplers understand."""

from dataclasses import dataclass

# At 100, sampling would fall in step with work that runs on a timer.
DEFAULT_FREQUENCY_HZ = 99


@dataclass(frozen=True, kw_only=True)
class SamplingOptions:
    frequency_hz: int = DEFAULT_FREQUENCY_HZ
    # py-spy may stop the target for each sample.
    blocking: bool = False
