"""The environment that makes a launched command's Pythons run site/sitecustomize.py."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from xprobe.agent.files import entry_path
from xprobe.target.process.process import Process

_FOLDER = bytes(Path(__file__).with_name("site"))
_PATH, _AGENT, _BUILTINS = b"PYTHONPATH", b"XPROBE_PYTHON_AGENT", b"XPROBE_BUILTINS"


def with_agent(environment: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    return _with_site(environment) | {_AGENT: os.fsencode(entry_path())}


def with_builtins(environment: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    return _with_site(environment) | {_BUILTINS: b"1"}


def _with_site(environment: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    own = environment.get(_PATH, b"")
    others = [each for each in own.split(b":") if each != _FOLDER] if own else []
    return {_PATH: b":".join([_FOLDER, *others])}


def why_site_is_skipped(process: Process) -> str | None:
    """For a process that looks like a Python."""
    if not os.path.basename(process.link("exe")).startswith("python"):
        return None
    words = iter(process.command()[1:])
    for word in words:
        if not (found := re.match(r"-([A-Za-z]*?)([cmWX].*)?$", word)):
            break
        if option := re.search("[EIS]", found[1]):
            return f"runs Python with -{option[0]}"
        if (found[2] or " ")[0] in "cm":
            break
        if found[2] in ("W", "X"):
            next(words, None)
    environment = process.environment()
    if _AGENT in environment and _FOLDER not in environment.get(_PATH, b"").split(b":"):
        return "runs Python with its own PYTHONPATH"
    return None
