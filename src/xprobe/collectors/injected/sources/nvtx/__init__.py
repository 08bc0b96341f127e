"""Records NVTX ranges and marks. The agent becomes the tool that NVTX's calls go to."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from xprobe.collectors.injected.sources.base import (
    Source,
    SourceSession,
    listings,
    pointing_at_agent,
)
from xprobe.collectors.options import CollectionOptions
from xprobe.collectors.protocol import Check, Listing
from xprobe.collectors.registry import attempted_check
from xprobe.events import Notice
from xprobe.selectors import Pattern, Selector
from xprobe.target.process.process import Process
from xprobe.text import listing

if TYPE_CHECKING:
    from xprobe.collectors.injected.state import SessionState


class NvtxSource(Source):
    """Describes NVTX, which is built into each program or library that uses it."""

    kinds = ("nvtx",)
    overview = ("nvtx:range", "nvtx:mark")

    def is_used_by(self, process: Process) -> bool:
        return bool(_images_with_nvtx(process))

    def open_session(self, state: SessionState) -> SourceSession:
        from xprobe.collectors.injected.sources.nvtx.session import NvtxSession

        return NvtxSession(self, state)

    def launch_variables(
        self,
        selectors: Sequence[Selector],
        environment: Mapping[bytes, bytes],
        options: CollectionOptions,
    ) -> Mapping[bytes, bytes]:
        from xprobe.agent.layout import XP

        return (
            pointing_at_agent(XP.NVTX_VARIABLE, environment)
            if selectors or options.by_range
            else {}
        )

    def target_checks(self, process: Process) -> Iterable[Check]:
        return [attempted_check("target.nvtx", lambda: _describe(process))]

    def catalog(self, process: Process, pattern: Pattern) -> Iterable[Listing | Notice]:
        found = listings(self.overview, pattern)
        return found if found and self.is_used_by(process) else []

    def overview_advice(self, process: Process) -> Sequence[Notice]:
        from xprobe.collectors.injected.sources.nvtx.images import OverviewAdvice

        advice = OverviewAdvice()
        advice.look_at(process)
        return advice.notices


def _images_with_nvtx(process: Process) -> list[str]:
    from xprobe.collectors.injected.sources.nvtx.images import NvtxImages

    images = NvtxImages(process)
    images.scan()
    return images.labels


def _describe(process: Process) -> str:
    if names := [os.path.basename(label) for label in _images_with_nvtx(process)]:
        return f"built into {listing(names)}"
    return "none yet; it is picked up if it loads later"
