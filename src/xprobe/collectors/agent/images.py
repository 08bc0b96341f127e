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

    def adopt(self, channel: Channel, offer: int) -> None:
        """Fills the tables that started with no tool. Call it again for any not yet ready."""
        tables, self._waiting = self._waiting, []
        has_woken_python = False
        for index, table in enumerate(tables):
            reply = channel.ask(table.request, wait_s=_ANSWER_S, address=table.address)
            if reply is None:
                self._waiting += tables[index:]
                break
            if reply.status == XP.STATUS_STARTING or (
                reply.status == XP.STATUS_FRESH and offer != XP.OFFER_OURS
            ):
                self._waiting.append(table)
            elif reply.status == XP.STATUS_FOREIGN and table.request == XP.REQUEST_ADOPT_CORE:
                self.warnings.append(notices.other_tool(f"NVTX in {table.image}"))
            elif reply.status == XP.STATUS_DONE and _PYTHON_PACKAGE.fullmatch(table.image):
                has_woken_python = True
        if has_woken_python:
            reply = channel.ask(XP.REQUEST_REFRESH_PYTHON)
            self.warnings.append(
                notices.python_package(bool(reply and reply.status == XP.STATUS_DONE))
            )
