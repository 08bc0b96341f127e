"""xprobe measures latencies in a running process. docs/python-api.md lists the public names."""

from xprobe._annotations import mark, noprofile, profile, span

__all__ = ["mark", "noprofile", "profile", "span"]
