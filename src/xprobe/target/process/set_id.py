"""Finds out whether running a command gains privilege, by set-ID bits or file capabilities."""

import os
import re
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress

from xprobe.target.linux import open_regular, read_status

# The kernel reads this much of a script, and follows this many interpreters.
_FIRST_LINE_BYTES, _MOST_INTERPRETERS = 256, 5


def privileged_file(command: str, environment: Mapping[bytes, bytes]) -> str | None:
    """Returns the file that would give `command` more privilege than xprobe has, if any."""
    if read_status("/proc/self/status").get("NoNewPrivs") == "1":
        return None
    path = shutil.which(command, path=os.fsdecode(environment.get(b"PATH", os.defpath)))
    if not path:
        return None
    # The mode of a script counts for nothing, but that of its interpreter does.
    for _ in range(_MOST_INTERPRETERS):
        path = _interpreter_of(path) or path
    return path if _gives_privilege(path) else None


def _interpreter_of(path: str) -> str | None:
    with suppress(OSError), open(open_regular(path), "rb", 0) as file:
        if found := re.match(rb"#![ \t]*([^ \t\n\0]+)", file.read(_FIRST_LINE_BYTES)):
            return os.fsdecode(found[1])
    return None


def _gives_privilege(path: str) -> bool:
    with suppress(OSError):
        status = os.stat(path)
        if os.statvfs(path).f_flag & os.ST_NOSUID:
            return False
        if status.st_mode & stat.S_ISUID and status.st_uid != os.getuid():
            return True
        set_gid = stat.S_ISGID | stat.S_IXGRP
        if status.st_mode & set_gid == set_gid and status.st_gid != os.getgid():
            # Root may take any group, traced or not.
            return os.geteuid() != 0
        return os.geteuid() != 0 and bool(os.getxattr(path, "security.capability"))
    return False
