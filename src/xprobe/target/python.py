"""The CPython that a process runs, if any."""

import os
import re
from contextlib import suppress

from xprobe.errors import XprobeError
from xprobe.target.images import mapped_images
from xprobe.target.process import Process
from xprobe.target.symbols import Symbols


def python_version(process: Process) -> str | None:
    """Before 3.11 only the file's name tells, and it has no third number."""
    program = process.link("exe")
    by_name = None
    for image in mapped_images(process):
        name = os.path.basename(image.path)
        if image.path == program or name.startswith("libpython"):
            with suppress(XprobeError):
                if address := Symbols(image.elf, exported_only=True).variable("Py_Version"):
                    return ".".join(map(str, image.elf.bytes_at(address, 4)[:0:-1]))
            if found := re.match(r"(?:lib)?python(\d\.\d+)", name):
                by_name = found[1]
    return by_name
