"""The images of a running process that have NVTX built in, and bringing them to the agent."""

import os
import re
from contextlib import suppress

from xprobe.agent.channel import Channel
from xprobe.agent.layout import XP
from xprobe.agent.nvtx_tables import Table, tables_in
from xprobe.collectors.agent import notices
from xprobe.errors import XprobeError
from xprobe.events import Notice
from xprobe.target.images import mapped_images
from xprobe.target.process import Process

_PYTHON_PACKAGE = re.compile(r".*/nvtx/_lib/lib\.[^/]*\.so")
_ANSWER_S = 1.5


class NvtxImages:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._scanned: set[tuple[int, int]] = set()
        self._waiting: list[Table] = []
        self._is_first_adoption = True
        self.labels: list[str] = []
        self.warnings: list[Notice] = []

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

    def adopt(self, channel: Channel) -> None:
        """Fills the tables that started with no tool. Call it again for any not yet ready."""
        tables, self._waiting = self._waiting, []
        # The package was disabled again when an earlier xprobe left.
        stale = (XP.STATUS_DONE, *[XP.STATUS_ALREADY_OURS] * self._is_first_adoption)
        python_statuses, self._is_first_adoption = set(), False
        for index, table in enumerate(tables):
            reply = channel.ask(table.request, wait_s=_ANSWER_S, address=table.address)
            if reply is None:
                self._waiting += tables[index:]
                break
            if reply.status in (XP.STATUS_STARTING, XP.STATUS_FRESH):
                self._waiting.append(table)
            elif reply.status == XP.STATUS_FOREIGN and table.request == XP.REQUEST_ADOPT_CORE:
                self.warnings.append(notices.other_tool(f"NVTX in {table.image}"))
            elif reply.status in stale and _PYTHON_PACKAGE.fullmatch(table.image):
                python_statuses.add(reply.status)
        if python_statuses:
            reply = channel.ask(XP.REQUEST_REFRESH_PYTHON)
            status = reply.status if reply else XP.STATUS_FAILED
            if status != XP.STATUS_ALREADY_OURS or XP.STATUS_DONE in python_statuses:
                self.warnings.append(notices.python_package(status != XP.STATUS_FAILED))
