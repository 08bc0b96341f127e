"""The agent, which records NVTX from inside a process. These names are public."""

from xprobe.agent.files import archive_path, library_path
from xprobe.agent.in_process import record

__all__ = ["archive_path", "library_path", "record"]
