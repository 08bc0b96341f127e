"""Loads and controls the agent, the library that records NVTX, CUDA and Python in a process.

The names that this module exports are public.
"""

from xprobe.agent.files import archive_path, library_path
from xprobe.agent.in_process import record

__all__ = ["archive_path", "library_path", "record"]
