"""Starts one of xprobe's modules as a program, for work that may crash."""

import os
import sys
from collections.abc import Mapping


def helper_command(module: str) -> list[str]:
    """Returns the command that runs an imported module as a program.

    The single-file xprobe has no interpreter but itself, so it takes `--helper`: see
    binary/entry.py.
    """
    if getattr(sys, "frozen", False):
        return [sys.executable, "--helper", module]
    return [sys.executable, "-P", str(sys.modules[module].__file__)]


def helper_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns `environment` with the library path that xprobe itself was started with."""
    folders = getattr(sys, "_MEIPASS", None), os.environ.get("LD_LIBRARY_PATH")
    path = ":".join(filter(None, folders))
    return {**environment, "LD_LIBRARY_PATH": path} if path else {**environment}
