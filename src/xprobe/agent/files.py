"""Gives the paths of the agent's installed libraries.

The layout is imported late, so that importing `xprobe.agent` needs no native part.
"""

import os
from pathlib import Path

from xprobe.native import native_path


def library_path() -> Path:
    """Returns the path of the agent's shared library, for use in NVTX_INJECTION64_PATH."""
    from xprobe.agent.layout import XP

    return native_path(XP.LIBRARY_NAME)


def spelled_for_loader(path: str) -> str:
    """Returns another spelling of the path, which no other version of xprobe uses.

    The loader knows a library by this text. After an upgrade, the plain path would give it the
    older agent that it has loaded.
    """
    from xprobe.agent.layout import XP

    folder, name = os.path.split(path)
    return f"{folder}/{'./' * XP.AGENT_VERSION}{name}"


def loader_path() -> str:
    """Returns the path by which a process is told to load the agent."""
    return spelled_for_loader(str(library_path()))


def entry_path() -> str:
    """Returns the path of the entry library, as a launched command is told to load it.

    That small library loads the agent, but only for as long as xprobe is recording.
    """
    from xprobe.agent.layout import XP

    return spelled_for_loader(str(native_path(XP.ENTRY_NAME)))


def archive_path() -> Path:
    """Returns the path of the static archive, for a program that links the agent in."""
    return native_path("libxprobe_agent.a")
