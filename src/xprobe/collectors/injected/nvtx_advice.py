"""Finds out whether a program that the overview leaves alone has NVTX, to say how to record it."""

from contextlib import suppress

from xprobe.agent.nvtx_tables import has_nvtx
from xprobe.collectors.bounded import Recent
from xprobe.errors import XprobeError
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.target.process.images import mapped_images
from xprobe.target.process.process import Process


class NvtxAdvice:
    def __init__(self) -> None:
        self.notices: list[Notice] = []
        # By device and inode, since the processes of a family mostly have the same files.
        self._files_without: Recent[tuple[str, int], None] = Recent()

    def look_at(self, process: Process) -> None:
        """Reads the files of its new images, until one has NVTX."""
        with suppress(XprobeError):  # it has ended
            for image in [] if self.notices else mapped_images(process):
                file = image.mappings[0].device, image.mappings[0].inode
                if file in self._files_without:
                    continue
                with suppress(XprobeError, OSError):  # code that is no ELF file
                    if has_nvtx(image):
                        self.notices.append(_left_out(image.label))
                        return
                self._files_without[file] = None


def _left_out(image: str) -> Notice:
    message = (
        f"The program has NVTX, in {image}, which the overview leaves alone. To record it, give "
        "-e nvtx:range -e nvtx:mark, or add it to the overview with --inject."
    )
    return Notice(code=NoticeCode.LEFT_OUT, message=message)
