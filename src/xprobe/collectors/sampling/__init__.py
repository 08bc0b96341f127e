"""Holds the code that the perf and py-spy collectors share. This package is not a collector."""

from xprobe.collectors.protocol import Listing
from xprobe.selectors import Pattern


def sampler_listing(sampler: str, pattern: Pattern) -> list[Listing]:
    """Returns the line of `xprobe list` for a sampler, if the pattern matches it."""
    listing = Listing(selector=f"{sampler}:sample", kind="sample", name=sampler)
    return [listing] if pattern.matches(listing.selector) or pattern.matches("sample") else []
