"""Holds the options that only the eBPF collector understands."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class EbpfOptions:
    # Return probes are used even in functions where they could crash the target.
    uretprobe: bool = False
    # A selector may name a binary that the process has yet to load.
    wait_for_binary: bool = False
