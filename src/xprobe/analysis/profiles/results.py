"""Defines what stack samples add to the result of `measure`."""

from xprobe.events import Model


class HotSpot(Model):
    """Counts a function's samples: `self` those that were in it, `total` also its callees'."""

    name: str
    kind: str | None
    file: str | None
    # The selector that would time the function.
    selector: str | None
    self_samples: int
    total_samples: int
    self_share: float
    total_share: float


class Profile(Model):
    """Summarises the samples of one sampler. Shares are of those samples, from 0 to 1."""

    sampler: str
    selector: str | None
    # The keys of `--by`.
    pid: int | None = None
    tid: int | None = None
    rank: int | None = None
    samples: int
    frequency_hz: int | None
    # The most that a sample's time can be off, where times are estimates.
    ts_error_ns: int | None = None
    # The shares of stacks whose innermost frame has no name, that lack their outer frames, and that
    # lack frames in between.
    unknown_share: float
    cut_off_share: float
    gaps_share: float
    hot_spots: list[HotSpot]
