"""The images of a running process that have NVTX built in, and bringing them to the agent."""

import os
import re
from contextlib import suppress
from enum import Enum, auto

from xprobe.agent.channel import Channel
from xprobe.agent.layout import XP
from xprobe.agent.nvtx_tables import Table, first_callback, tables_in
from xprobe.collectors.injected import notices
from xprobe.errors import XprobeError
from xprobe.events import Notice
from xprobe.target.process.images import mapped_images
from xprobe.target.process.process import Mapping, Process

_PYTHON_PACKAGE = re.compile(r".*/nvtx/_lib/lib\.[^/]*\.so")
# The file of an agent, whether it was installed, or handed over in memory or in /tmp.
_AGENT_FILE = re.compile(r"xprobe_agent[^/]*$")
_ANSWER_S = 1.5


class _Owner(Enum):
    """Who has a table."""

    UNSTARTED = auto()  # or its memory cannot be read
    NOBODY = auto()
    THIS_AGENT = auto()
    OTHER_AGENT = auto()
    OTHER_TOOL = auto()


class NvtxImages:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._scanned: set[tuple[int, int]] = set()
        self._waiting: list[Table] = []
        self._agent_address: int | None = None
        self.labels: list[str] = []
        self.warnings: list[Notice] = []

    def copy_for(self, fork: Process) -> "NvtxImages":
        """A fork has its parent's images, at the same addresses."""
        copy = NvtxImages(fork)
        copy._scanned, copy._waiting = set(self._scanned), list(self._waiting)
        copy._agent_address = self._agent_address
        return copy

    def scan(self) -> bool:
        """Looks at the images that are new. True if any so far has NVTX."""
        images = mapped_images(self._process)
        loaded = {(each.mappings[0].inode, each.mappings[0].start): each for each in images}
        for image in (each for key, each in loaded.items() if key not in self._scanned):
            if os.path.basename(image.path).startswith("libnvToolsExt.so"):
                self.warnings.append(notices.legacy_library(image.label))
            with suppress(XprobeError, OSError):  # code that is no ELF file, or was just unloaded
                if tables := tables_in(image):
                    self._waiting += tables
                    self.labels += [image.label] * (image.label not in self.labels)
        self._scanned = set(loaded)
        return bool(self.labels)

    def needs_adoption(self) -> bool:
        """Whether a table has started without finding the agent since `adopt`. It only looks."""
        owners = {table: self._owner(table)[0] for table in self._waiting}
        for table, owner in owners.items():
            if owner == _Owner.OTHER_TOOL:
                self._note_other_tool(table)
        settled = (_Owner.THIS_AGENT, _Owner.OTHER_TOOL)
        self._waiting = [table for table, owner in owners.items() if owner not in settled]
        return any(each in (_Owner.NOBODY, _Owner.OTHER_AGENT) for each in owners.values())

    def give_up(self, why: XprobeError) -> None:
        """For the tables that need adoption, when the agent cannot be reached."""
        missed = [each for each in self._waiting if self._owner(each)[0] != _Owner.UNSTARTED]
        self._waiting = [each for each in self._waiting if each not in missed]
        self.warnings += [notices.not_adopted(each.image, why) for each in missed]

    def adopt(self, channel: Channel, agent_address: int) -> None:
        """Fills the tables that started with no tool, or with another version's agent."""
        # These mean that Python's package must ask for a tool again. Even if its table is this
        # agent's, it was disabled when an earlier xprobe left.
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
                table.request, wait_s=_ANSWER_S, address=table.address, replaces=replaces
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
            reply = channel.ask(XP.REQUEST_REFRESH_PYTHON)
            status = reply.status if reply else XP.STATUS_FAILED
            if status != XP.STATUS_ALREADY_OURS or XP.STATUS_DONE in python_statuses:
                self.warnings.append(notices.python_package(status != XP.STATUS_FAILED))

    def _note_other_tool(self, table: Table) -> None:
        if table.request == XP.REQUEST_ADOPT_CORE:
            self.warnings.append(notices.other_tool(f"NVTX in {table.image}"))

    def _owner(self, table: Table) -> tuple[_Owner, int]:
        """Returns who has the table, and the callback that shows it."""
        callback = first_callback(self._process, table)
        if callback is None:
            return _Owner.UNSTARTED, 0
        if not callback:
            return _Owner.NOBODY, 0
        mappings = self._process.mappings()
        tool, agent = (_mapping_at(mappings, each) for each in (callback, self._agent_address))
        if not tool:  # The process is ending.
            return _Owner.UNSTARTED, 0
        if agent and (tool.device, tool.inode) == (agent.device, agent.inode):
            return _Owner.THIS_AGENT, callback
        if _AGENT_FILE.search(tool.path):
            return _Owner.OTHER_AGENT, callback
        return _Owner.OTHER_TOOL, callback


def _mapping_at(mappings: list[Mapping], address: int | None) -> Mapping | None:
    return next((each for each in mappings if address and each.start <= address < each.end), None)
