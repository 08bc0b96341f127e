"""Where the agent is installed."""

from pathlib import Path

from xprobe.native import native_path


def library_path() -> Path:
    """The shared library, for NVTX_INJECTION64_PATH."""
    return native_path("libxprobe_agent.so")


def archive_path() -> Path:
    """The static archive, for a program that links the agent in."""
    return native_path("libxprobe_agent.a")
