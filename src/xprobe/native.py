"""Where the compiled parts and the eBPF sources are installed."""

from pathlib import Path

import xprobe
from xprobe.errors import Code, XprobeError


def native_path(name: str) -> Path:
    # An editable install keeps them in another folder than the Python source.
    for folder in xprobe.__path__:
        if (path := Path(folder, "_native", name)).exists():
            return path
    raise XprobeError(
        Code.COLLECTOR_UNAVAILABLE,
        f"xprobe's native part {name} is not built.",
        ["In a checkout, run scripts/setup."],
    )
