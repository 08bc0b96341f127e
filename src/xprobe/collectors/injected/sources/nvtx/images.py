"""Finds the images of a process that have NVTX built in, and points their tables at the agent.

Each such image has its own table of callbacks, which it fills once, at its first NVTX call. If no
tool was named by then, the table stays empty until the agent *adopts* it, by filling it late.
"""

import os
import re
from contextlib import suppress
from enum import Enum, auto

from xprobe.agent.channel import Channel
from xprobe.agent.files import library_path
from xprobe.agent.layout import XP
from xprobe.agent.nvtx_tables import Table, first_callback, has_nvtx, tables_in
from xprobe.collectors.bounded import Recent
from xprobe.errors import XprobeError
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.target.process.images import Image, mapped_images
from xprobe.target.process.process import Mapping, Process
from xprobe.text import valid_unicode

_PYTHON_PACKAGE = re.compile(r".*/nvtx/_lib/lib\.[^/]*\.so")
# This matches an agent's file, whether it was installed, or handed over in memory or in /tmp.
_AGENT_FILE = re.compile(r"xprobe_agent[^/]*$")
_ADOPT_S = 1.5


class _Owner(Enum):
    """Says whose callbacks a table holds."""

    # The image has made no NVTX call yet, or its memory cannot be read.
    UNSTARTED = auto()
    NOBODY = auto()
    THIS_AGENT = auto()
    OTHER_AGENT = auto()
    OTHER_TOOL = auto()


class NvtxImages:
    """Keeps track of one running process's NVTX tables, until each has an owner."""

    def __init__(self, process: Process) -> None:
        self._process = process
        # These images have been read, each known by its inode and address.
        self._scanned: set[tuple[int, int]] = set()
        # These tables may still need to be adopted.
        self._waiting: list[Table] = []
        self._agent_address: int | None = None
        self.labels: list[str] = []
        self.warnings: list[Notice] = []

    def copy_for(self, fork: Process) -> "NvtxImages":
        """Returns a copy for a fork, which has its parent's images at the same addresses."""
        copy = NvtxImages(fork)
        copy._scanned, copy._waiting = set(self._scanned), list(self._waiting)
        copy._agent_address = self._agent_address
        return copy

    def scan(self) -> None:
        """Reads the images that are new, and adds those with NVTX to `labels`."""
        loaded = set()
        for image in mapped_images(self._process):
            key = image.mappings[0].inode, image.mappings[0].start
            loaded.add(key)
            if key not in self._scanned:
                self._scan_image(image)
        self._scanned = loaded

    def needs_adoption(self) -> bool:
        """Says whether a table has started without finding the agent. It changes no table."""
        owners = {table: self._owner(table)[0] for table in self._waiting}
        for table, owner in owners.items():
            if owner == _Owner.OTHER_TOOL:
                self._note_other_tool(table)
        settled = (_Owner.THIS_AGENT, _Owner.OTHER_TOOL)
        self._waiting = [table for table, owner in owners.items() if owner not in settled]
        return any(owner in (_Owner.NOBODY, _Owner.OTHER_AGENT) for owner in owners.values())

    def give_up(self, why: XprobeError) -> None:
        """Warns of the tables that need adoption and forgets them, as the agent is out of reach."""
        missed = [table for table in self._waiting if self._owner(table)[0] != _Owner.UNSTARTED]
        self._waiting = [table for table in self._waiting if table not in missed]
        for table in missed:
            message = (
                f"NVTX in {table.image} started without finding the agent, and is missing. "
                f"{why.message}"
            )
            self.warnings.append(Notice(code=NoticeCode.AGENT_NOT_ARMED, message=message))

    def adopt(self, channel: Channel, agent_address: int) -> None:
        """Has the agent fill the tables that started with no tool, or with another release's."""
        # After these replies, Python's nvtx package must ask for a tool again. On the first call of
        # this method, it must do so even if the table is this agent's already: the package was
        # disabled when an earlier xprobe left.
        needing_refresh = [XP.STATUS_DONE]
        if self._agent_address is None:
            needing_refresh.append(XP.STATUS_ALREADY_OURS)
        self._agent_address = agent_address
        tables, self._waiting = self._waiting, []
        python_statuses = set()
        for index, table in enumerate(tables):
            owner, callback = self._owner(table)
            replaces = callback if owner == _Owner.OTHER_AGENT else 0
            reply = channel.ask(
                table.request, wait_s=_ADOPT_S, address=table.address, replaces=replaces
            )
            if reply is None:
                self._waiting += tables[index:]
                break
            if reply.status in (XP.STATUS_STARTING, XP.STATUS_FRESH):
                self._waiting.append(table)
            elif reply.status == XP.STATUS_FOREIGN:
                self._note_other_tool(table)
            elif reply.status in needing_refresh and _PYTHON_PACKAGE.fullmatch(table.image):
                python_statuses.add(reply.status)
        if python_statuses:
            self._refresh_python_package(channel, was_adopted=XP.STATUS_DONE in python_statuses)

    def _scan_image(self, image: Image) -> None:
        if os.path.basename(image.path).startswith("libnvToolsExt.so"):
            message = (
                f"Calls through {image.label} are not seen once it has started. "
                f"{advice_to_start_early()}"
            )
            self.warnings.append(Notice(code=NoticeCode.NVTX_LEGACY_LIBRARY, message=message))
        with suppress(XprobeError, OSError):  # The code is no ELF file, or has just been unloaded.
            tables = tables_in(image)
            self._waiting += tables
            if tables and image.label not in self.labels:
                self.labels.append(image.label)

    def _refresh_python_package(self, channel: Channel, was_adopted: bool) -> None:
        """Has Python's nvtx package ask for a tool again, and warns of what that cannot repair."""
        reply = channel.ask(XP.REQUEST_REFRESH_PYTHON)
        status = reply.status if reply else XP.STATUS_FAILED
        if status == XP.STATUS_ALREADY_OURS and not was_adopted:
            return
        if status == XP.STATUS_FAILED:
            lost = "domains that it used before now, as xprobe could not get the GIL in time,"
        else:
            lost = (
                "functions that it decorated, and domains and annotations that it made, before now"
            )
        message = (
            f"Python's nvtx package was already in use: {lost} may stay silent. "
            f"{advice_to_start_early()}"
        )
        self.warnings.append(Notice(code=NoticeCode.NVTX_PYTHON_LATE, message=message))

    def _note_other_tool(self, table: Table) -> None:
        if table.request == XP.REQUEST_ADOPT_CORE:
            self.warnings.append(other_tool_notice(f"NVTX in {table.image}"))

    def _owner(self, table: Table) -> tuple[_Owner, int]:
        """Returns who has the table, and the callback that shows it."""
        callback = first_callback(self._process, table)
        if callback is None:
            return _Owner.UNSTARTED, 0
        if not callback:
            return _Owner.NOBODY, 0
        mappings = self._process.mappings()
        tool = _mapping_at(mappings, callback)
        agent = _mapping_at(mappings, self._agent_address)
        if not tool:  # The process is ending.
            return _Owner.UNSTARTED, 0
        if agent and (tool.device, tool.inode) == (agent.device, agent.inode):
            return _Owner.THIS_AGENT, callback
        if _AGENT_FILE.search(tool.path):
            return _Owner.OTHER_AGENT, callback
        return _Owner.OTHER_TOOL, callback


class OverviewAdvice:
    """Looks for NVTX in a program whose overview leaves NVTX out, to say how to record it."""

    def __init__(self) -> None:
        self.notices: list[Notice] = []
        # Files are known by device and inode, since related processes mostly have the same ones.
        self._files_without_nvtx: Recent[tuple[str, int], None] = Recent()

    def look_at(self, process: Process) -> None:
        """Reads the files of the process's new images, until one has NVTX."""
        if self.notices:
            return
        with suppress(XprobeError):  # The process has ended.
            for image in mapped_images(process):
                if self._has_nvtx(image):
                    message = (
                        f"The program has NVTX, in {image.label}, which the overview leaves alone. "
                        "To record it, give -e nvtx:range -e nvtx:mark, or add it to the overview "
                        "with --inject."
                    )
                    self.notices.append(Notice(code=NoticeCode.LEFT_OUT, message=message))
                    return

    def _has_nvtx(self, image: Image) -> bool:
        file = image.mappings[0].device, image.mappings[0].inode
        if file in self._files_without_nvtx:
            return False
        with suppress(XprobeError, OSError):  # The code is no ELF file.
            if has_nvtx(image):
                return True
        self._files_without_nvtx[file] = None
        return False


def advice_to_start_early() -> str:
    """Returns the sentence that says how to have the agent there before the first NVTX call."""
    return (
        "To miss nothing, start the program with `xprobe trace -- COMMAND`, or with "
        f"{XP.NVTX_VARIABLE}={valid_unicode(str(library_path()))} for attaching later."
    )


def other_tool_notice(what: str) -> Notice:
    """Returns the warning that a table or a variable was left to another NVTX tool."""
    message = (
        f"{valid_unicode(what)} belongs to another tool, and was left alone: those events are not "
        f"recorded. Run the program without that tool, and with {XP.NVTX_VARIABLE} unset."
    )
    return Notice(code=NoticeCode.NVTX_OTHER_TOOL, message=message)


def _mapping_at(mappings: list[Mapping], address: int | None) -> Mapping | None:
    for mapping in mappings:
        if address and mapping.start <= address < mapping.end:
            return mapping
    return None
