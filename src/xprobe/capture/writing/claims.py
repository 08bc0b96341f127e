"""Gives each recorder a file of its own, and keeps other commands from replacing that file.

A recorder holds an exclusive `flock` on its capture. Whoever moves or replaces a file takes that
lock first. The kernel drops the lock however xprobe ends, so none is ever left behind.
"""

import fcntl
import itertools
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from xprobe.capture.writing.outputs import follow_link, writing
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.text import valid_unicode

_EXTENSION = re.compile(r"((?<=[^/])\.\w+)?(\.gz|\.zst)?\Z")


class InUse(Exception):
    """Says that another xprobe is recording to the file."""


@dataclass(frozen=True)
class Claim:
    """Holds a new, empty file, which is the caller's until `fd` and its duplicates are closed."""

    fd: int
    path: str
    # These say what was moved or replaced, or why `path` is not the one that was asked for.
    warnings: list[Notice]


def claim(path: str, started_ns: int) -> Claim:
    """Creates `path`, and moves a file that was there to `path.old`.

    If that file is another recorder's, it stays, and the next free name is used. A file counts as
    another recorder's while it is locked, and also if it was written after `started_ns`, which is
    when this command began.
    """
    real = follow_link(path)
    warnings: list[Notice] = []
    with writing(path), suppress(InUse, FileExistsError):
        warnings = _move_aside(real, started_ns)
        return Claim(_create(real), path, warnings)
    other = claim_unused(path, first=2)
    message = f"Another xprobe has taken {path}, so this capture is {other.path}."
    warnings.append(_notice(NoticeCode.OUTPUT_IN_USE, message, path, other.path))
    return Claim(other.fd, other.path, warnings)


def claim_unused(path: str, first: int = 1) -> Claim:
    """Creates the first of `a.jsonl`, `a-2.jsonl`, `a-3.jsonl`, … that does not exist."""
    numbers = itertools.count(first)
    while True:
        number = next(numbers)
        name = path if number == 1 else _EXTENSION.sub(rf"-{number}\g<0>", path, count=1)
        with writing(name), suppress(FileExistsError):
            return Claim(_create(name), name, [])


@contextmanager
def locked(path: str) -> Iterator[None]:
    """Keeps other xprobes from moving a file, if it exists. Raises `InUse` if one has it."""
    with ExitStack() as stack:
        if os.path.isfile(path) and not os.path.islink(path):
            try:
                fd = _open_to_lock(path)
            except PermissionError:
                if _is_listed_as_locked(path):
                    raise InUse from None
            except FileNotFoundError:
                raise InUse from None
            else:
                stack.callback(os.close, fd)
                if not _try_lock(fd) or not _is_still_at(fd, path):
                    raise InUse
        yield


def _move_aside(path: str, started_ns: int) -> list[Notice]:
    """Renames a file, if it exists, to `path.old`. Raises `InUse` if it is another recorder's."""
    if not os.path.lexists(path):
        return []
    old = path + ".old"
    with locked(path), locked(old):
        try:
            # This also guards a file that is made and not yet locked.
            if started_ns <= os.lstat(path).st_mtime_ns <= time.time_ns():
                raise InUse
            had_old = os.path.lexists(old)
            os.replace(path, old)
        except FileNotFoundError:
            raise InUse from None
    warnings = [_notice(NoticeCode.FILE_MOVED, f"Moved the existing {path} to {old}.", path, old)]
    if had_old:
        warnings.append(replaced(old))
    return warnings


def replaced(path: str) -> Notice:
    """Returns the warning that an existing file was replaced."""
    return _notice(NoticeCode.FILE_REPLACED, f"Replaced the existing {path}.", path)


def _create(path: str) -> int:
    """Creates and locks a private file. Raises FileExistsError if the name is taken."""
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    # This waits only for another xprobe that is looking at the new file.
    with suppress(OSError):
        fcntl.flock(fd, fcntl.LOCK_EX)
    return fd


def _open_to_lock(path: str) -> int:
    """Opens a file for writing if it can, since NFS locks only what is open for writing."""
    flags = os.O_NONBLOCK | os.O_NOFOLLOW
    try:
        return os.open(path, os.O_WRONLY | flags)
    except OSError:
        return os.open(path, os.O_RDONLY | flags)


def _try_lock(fd: int) -> bool:
    """Locks a file, or returns False if it is locked. A file system with no locks gives True."""
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def _is_still_at(fd: int, path: str) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(fd), os.lstat(path))
    return False


def _is_listed_as_locked(path: str) -> bool:
    """Looks in /proc/locks for another user's capture, which can be moved but not opened."""
    with suppress(OSError):
        file = os.stat(path)
        place = f" {os.major(file.st_dev):02x}:{os.minor(file.st_dev):02x}:{file.st_ino} "
        return place in Path("/proc/locks").read_text()
    return False


def _notice(code: str, message: str, *paths: str) -> Notice:
    return Notice(code=code, message=valid_unicode(message), names=[*map(valid_unicode, paths)])
