"""Hands the agent's library to the stub through a memfd, and reads back whether it loaded.

The stub creates the memfd in the target. stub.h gives the layout of its contents.
"""

import os
import secrets
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from xprobe.agent.files import library_path, loader_path, spelled_for_loader
from xprobe.agent.injection.errors import injection_failed
from xprobe.agent.injection.tracee import Memory
from xprobe.agent.layout import XP
from xprobe.errors import XprobeError
from xprobe.target.linux import open_inside, open_regular
from xprobe.target.process.process import Process
from xprobe.text import decode

_POLL_S = 1e-4
_TIMEOUT_S = 5.0
_TEMPORARY_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm", "/run", "/")


class LibraryTransfer:
    """Gives the stub the agent's bytes, and the paths by which to try loading it.

    The constructor does all the slow work, because the borrowed thread waits during `deliver`.
    """

    def __init__(self, process: Process, cleanup: ExitStack) -> None:
        self._process = process
        self.name = f"xprobe_agent-{secrets.token_hex(8)}"
        self._library = library_path().read_bytes()
        # The first path finds only an agent that is loaded already.
        self._paths = [XP.SONAME]
        if self._sees_installed_library():
            self._paths.append(loader_path())
        self._has_proc = os.path.lexists(f"{process.root}/proc/self")
        if not self._has_proc:
            self._paths += cleanup.enter_context(self._temporary_copy())

    def deliver(self, memory: Memory, report_address: int) -> None:
        """Fills the stub's memfd, and waits until the agent has started. Raises if it has not."""
        deadline = time.monotonic() + _TIMEOUT_S
        number = self._await_descriptor(memory, report_address, deadline)
        with self._open(number) as fd:
            paths = list(self._paths)
            if self._has_proc:
                paths.append(spelled_for_loader(f"/proc/self/fd/{number}"))
            # The stub goes on as soon as it sees the paths, so the library is written first.
            os.pwrite(fd, self._library, 0)
            packed = b"\0".join(map(os.fsencode, paths))
            os.pwrite(fd, packed[: XP.TRANSFER_PATHS_BYTES - 2] + b"\0\0", XP.TRANSFER_PATHS)
            answer = self._await_answer(fd, deadline)
        if error := answer[0] - 1:
            raise injection_failed(self._process.pid, decode(answer[1:]) or os.strerror(error))

    def _await_descriptor(self, memory: Memory, report_address: int, deadline: float) -> int:
        """Returns the memfd's number in the target, once the stub has reported it."""
        while True:
            report: int = struct.unpack("<q", memory.read(report_address, 8).ljust(8, b"\0"))[0]
            if -4096 < report < 0:
                reason = f"it cannot make a thread or a descriptor ({os.strerror(-report)})"
                raise injection_failed(self._process.pid, reason)
            if report:
                return report - 1
            self._wait(deadline, "the borrowed thread did not run in time")

    def _await_answer(self, fd: int, deadline: float) -> bytes:
        """Returns the stub's answer: an errno plus one in a byte, and then any message."""
        while True:
            answer = os.pread(fd, 1024, XP.TRANSFER_ANSWER)
            if answer and answer[0]:
                return answer
            self._wait(deadline, "the dynamic loader stayed locked")

    def _wait(self, deadline: float, reason: str) -> None:
        """Sleeps briefly. Raises if the process has exited, or with `reason` if time is up."""
        if self._process.has_exited():
            self._process.require_alive()
        if time.monotonic() > deadline:
            raise injection_failed(self._process.pid, reason, "The process is unharmed. Try again.")
        time.sleep(_POLL_S)

    @contextmanager
    def _open(self, number: int) -> Iterator[int]:
        """Copies the target's descriptor, and checks by its name that it is the stub's memfd.

        The number was read from a stack that the thread may have reused, so it may be any
        descriptor.
        """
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
        """Says whether the library's installed path leads to the same file in the target."""
        with (
            suppress(OSError),
            open(open_regular(str(library_path()), self._process.root), "rb", 0) as file,
        ):
            return os.path.samestat(os.fstat(file.fileno()), library_path().stat())
        return False

    @contextmanager
    def _temporary_copy(self) -> Iterator[list[str]]:
        """Writes the library into the target's root, and yields a list of its path, or none.

        This is for a root without /proc, where a memfd has no path by which to load it.
        """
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
