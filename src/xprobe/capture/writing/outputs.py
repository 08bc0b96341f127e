"""Says what kind of output a path is, and turns failures to write into clear errors."""

import errno
import os
import select
import signal
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from xprobe.errors import Code, XprobeError

SCRATCH_LABEL = "a temporary file (set TMPDIR to put it elsewhere)"
STDOUT_LABEL = "to standard output"
_HINTS = {
    errno.ENOSPC: "Free some space, write elsewhere with -o, or compress with -o FILE.zst.",
    errno.EPIPE: "The program that was reading the output has closed it.",
}


class ReaderGone(XprobeError):
    """Says that standard output is a pipe which its reader has closed, as `head` does.

    That is how a reader says that it has had enough, so the command line prints nothing for it.
    """

    def __init__(self) -> None:
        super().__init__(Code.WRITE_FAILED, f"Cannot write {STDOUT_LABEL}: its reader has gone.")
        # A shell gives this status to a program that SIGPIPE has ended.
        self.exit_status = 128 + signal.SIGPIPE


@contextmanager
def writing(label: str) -> Iterator[None]:
    """Turns an OSError inside the block into `WRITE_FAILED`, which names the output as `label`."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.EPIPE and (label == STDOUT_LABEL or is_stdout(label)):
            raise ReaderGone from None
        raise XprobeError(
            Code.WRITE_FAILED,
            f"Cannot write {label}: {error.strerror or error}.",
            [_HINTS.get(error.errno or 0, "Give -o a writable file in a folder that exists.")],
        ) from None


def require_reader(fd: int, label: str) -> None:
    """Fails as a write would if `fd` is a pipe that its reader has closed, and writes nothing."""
    with writing(label):
        if stat.S_ISFIFO(os.fstat(fd).st_mode):
            poller = select.poll()
            poller.register(fd, select.POLLERR)
            if poller.poll(0):
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))


def write_all(fd: int, data: bytes, label: str) -> None:
    rest = memoryview(data)
    with writing(label):
        while rest:
            rest = rest[os.write(fd, rest) :]


def follow_link(path: str) -> str:
    """Returns where a symlink leads, following only the links of root and of this user.

    Another user could plant a link to make root overwrite any file.
    """
    trusted = {0, os.geteuid(), int(os.environ.get("SUDO_UID") or 0)}
    for _ in range(40):
        if not os.path.islink(path) or os.lstat(path).st_uid not in trusted:
            break
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    return path


def is_stdout(path: str) -> bool:
    """Says whether a path is `-`, or another name for the stream that is standard output."""
    with suppress(OSError):
        return path == "-" or (
            is_stream(path) and path != os.devnull and os.path.samefile(path, "/proc/self/fd/1")
        )
    return False


def is_stream(path: str) -> bool:
    """Says whether a path names a device, a FIFO or an open descriptor.

    Such an output is written to in place, and is not read back.
    """
    if path == "-" or path.startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/")):
        return True
    try:
        return not stat.S_ISREG(os.stat(path).st_mode)
    except OSError:
        return False


@contextmanager
def scratch_file() -> Iterator[int]:
    """Opens a file with no name, so that nothing is left behind even after SIGKILL."""
    with writing(SCRATCH_LABEL):
        file = tempfile.TemporaryFile()  # noqa: SIM115
    with file:
        yield file.fileno()
