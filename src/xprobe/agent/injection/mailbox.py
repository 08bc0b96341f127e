"""The memfd through which the stub's thread gets the agent, and says how loading it went."""

import os
import secrets
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from xprobe.agent.files import library_path, loader_path, spelled_for_loader
from xprobe.agent.injection.failures import failed
from xprobe.agent.injection.tracee import Memory
from xprobe.agent.layout import XP
from xprobe.errors import XprobeError
from xprobe.target.linux import open_inside, open_regular
from xprobe.target.process.process import Process
from xprobe.text import decode

_POLL_S = 1e-4
_PATIENCE_S = 5.0
_TEMPORARY_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm", "/run", "/")


class Mailbox:
    """Everything is made ready first, since the borrowed thread waits for the delivery."""

    def __init__(self, process: Process, cleanup: ExitStack) -> None:
        self._process = process
        self.name = f"xprobe_agent-{secrets.token_hex(8)}"
        self._library = library_path().read_bytes()
        self._paths = [XP.SONAME]
        if self._sees_installed_library():
            self._paths.append(loader_path())
        self._has_proc = os.path.lexists(f"{process.root}/proc/self")
        if not self._has_proc:
            self._paths += cleanup.enter_context(self._temporary_copy())

    def deliver(self, memory: Memory, report_address: int) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not (
            report := struct.unpack("<q", memory.read(report_address, 8).ljust(8, b"\0"))[0]
        ):
            self._wait(deadline, "the borrowed thread did not run in time")
        if -4096 < report < 0:
            raise failed(
                self._process.pid,
                f"it cannot make a thread or a descriptor ({os.strerror(-report)})",
            )
        with self._open(report - 1) as fd:
            own_path = [spelled_for_loader(f"/proc/self/fd/{report - 1}")] * self._has_proc
            os.pwrite(fd, self._library, 0)
            paths = b"\0".join(map(os.fsencode, [*self._paths, *own_path]))
            os.pwrite(fd, paths[: XP.MAILBOX_PATHS_BYTES - 2] + b"\0\0", XP.MAILBOX_PATHS)
            while not any((answer := os.pread(fd, 1024, XP.MAILBOX_ANSWER))[:1]):
                self._wait(deadline, "the dynamic loader stayed locked")
        if answer[0] != 1:
            raise failed(self._process.pid, decode(answer[1:]) or os.strerror(answer[0] - 1))

    def _wait(self, deadline: float, reason: str) -> None:
        if self._process.has_exited():
            self._process.require_alive()
        if time.monotonic() > deadline:
            raise failed(self._process.pid, reason, "The process is unharmed. Try again.")
        time.sleep(_POLL_S)

    @contextmanager
    def _open(self, number: int) -> Iterator[int]:
        """The report was on a stack that may have moved on, so the name must confirm it."""
        with ExitStack() as cleanup:
            try:
                fd = self._process.copy_descriptor(number)
                cleanup.callback(os.close, fd)
                is_ours = os.readlink(f"/proc/self/fd/{fd}") == f"/memfd:{self.name} (deleted)"
            except OSError:
                is_ours = False
            if not is_ours:
                self._wait(0, "xprobe was too slow to hand it over, or may not copy descriptors")
            yield fd

    def _sees_installed_library(self) -> bool:
        with (
            suppress(OSError),
            open(open_regular(str(library_path()), self._process.root), "rb", 0) as file,
        ):
            return os.path.samestat(os.fstat(file.fileno()), library_path().stat())
        return False

    @contextmanager
    def _temporary_copy(self) -> Iterator[list[str]]:
        """For a root with no /proc, in which a memfd has no path."""
        name = f".{self.name}.so"
        for path in _TEMPORARY_FOLDERS:
            with ExitStack() as cleanup:
                try:
                    folder = open_inside(self._process.root, path)
                    cleanup.callback(os.close, folder)
                    if os.fstatvfs(folder).f_flag & os.ST_NOEXEC:
                        continue
                    fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=folder)
                    cleanup.callback(os.unlink, name, dir_fd=folder)
                    with open(fd, "wb") as file:
                        os.fchmod(fd, 0o555)
                        file.write(self._library)
                except (OSError, XprobeError):
                    continue
                yield [os.path.join(path, name)]
                return
        yield []
