"""Sends requests to one process's agent over its control socket, and reads the replies."""

import ctypes
import os
import select
import socket
import struct
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from xprobe.agent.detection import Marker, in_use
from xprobe.agent.layout import XP, xp
from xprobe.errors import Code, XprobeError
from xprobe.target.linux import Capability, syscall
from xprobe.target.privileges import permission_denied
from xprobe.target.process.process import Process

_TIMEOUT_S = 5.0
_CLAIM_ATTEMPTS = 5


def socket_address(socket_id: int) -> str:
    """Returns the name of a control socket in the abstract namespace."""
    return f"\0{XP.SOCKET_PREFIX}{socket_id:x}"


def new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


class Channel:
    """Wraps a connection to an agent. The messages are the structs of protocol.h."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._sequence = 0
        self.is_open = True
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self.peer_pid: int = struct.unpack("3i", credentials)[0]

    def close(self) -> None:
        self.is_open = False
        self._socket.close()

    def send(self, kind: int, fds: Sequence[int] = (), path: str = "", **fields: int) -> None:
        """Sends a request without waiting. `fields` are those of struct xp_request."""
        self._sequence += 1
        request = xp.request(XP.AGENT_VERSION, kind, self._sequence, pid=os.getpid(), **fields)
        encoded = os.fsencode(path)[: len(request.path) - 1]
        ctypes.memmove(request.path, encoded, len(encoded))
        # Errors are left for `reply` to find: a peer that has gone closes the channel, and one
        # that is stopped does not answer.
        with suppress(OSError):
            socket.send_fds(self._socket, [bytes(request)], fds)

    def receive(self, structure: Any, wait_s: float = 0) -> Any:
        """Returns the next message as a `structure`, or None if none comes or the peer has gone."""
        if not self.is_open:
            return None
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        if not poller.poll(max(wait_s, 0) * 1000):
            return None
        message, size = b"", ctypes.sizeof(structure)
        with suppress(OSError):
            message = self._socket.recv(size)
        self.is_open = bool(message)
        return structure.from_buffer_copy(message.ljust(size, b"\0")) if message else None

    def reply(self, wait_s: float = 0) -> Any:
        """Returns the reply to the last request, or None if none comes in time."""
        deadline = time.monotonic() + wait_s
        while reply := self.receive(xp.reply, deadline - time.monotonic()):
            if reply.sequence == self._sequence:
                return reply
        return None

    def ask(self, kind: int, wait_s: float = _TIMEOUT_S, **fields: int) -> Any:
        """Sends a request, and returns its reply, or None if none comes in time."""
        self.send(kind, (), "", **fields)
        return self.reply(wait_s)


def claim(process: Process, marker: Marker) -> tuple[Channel, Any] | None:
    """Connects to a listening agent, and becomes its only controller.

    Returns the channel and the agent's reply, or None if the agent has just stopped listening.
    Sending the secret proves that xprobe may read the process's memory.
    """
    secret = int.from_bytes(process.read_memory(marker.secret_address, 8) or b"", "little")
    # The agent serves one connection at a time, and closes one that a newer one overtakes.
    for _ in range(_CLAIM_ATTEMPTS):
        if not (channel := _connect(process, marker)):
            return None
        reply = channel.ask(XP.REQUEST_CLAIM, secret=secret)
        if reply and reply.status == XP.STATUS_DONE:
            return channel, reply
        has_timed_out = channel.is_open
        channel.close()
        if reply:
            raise _refusal(process, reply)
        if has_timed_out:
            break
    raise no_answer(process)


def no_answer(process: Process) -> XprobeError:
    """Returns the error for an agent that does not reply. Raises if its process has exited."""
    process.require_alive()
    return XprobeError(
        Code.INJECTION_FAILED,
        f"The agent in process {process.pid} does not answer.",
        ["If the process is stopped or frozen, let it run. It may also be out of descriptors."],
    )


def _connect(process: Process, marker: Marker) -> Channel | None:
    """Connects to the agent's socket. Returns None unless it is this process that listens."""
    connection = socket_beside(process)
    try:
        connection.settimeout(_TIMEOUT_S)
        connection.connect(socket_address(marker.socket_id))
        if (channel := Channel(connection)).peer_pid == process.pid:
            return channel
    except OSError:
        pass
    connection.close()
    return None


def socket_beside(process: Process) -> socket.socket:
    """Creates a socket in the process's network namespace, where alone its agent is reachable."""

    def make_inside(namespace: int) -> socket.socket:
        syscall("setns", namespace, 0)
        return new_socket()

    try:
        with open(f"/proc/{process.pid}/ns/net", "rb", 0) as namespace:
            if os.path.samestat(os.fstat(namespace.fileno()), os.stat("/proc/self/ns/net")):
                return new_socket()
            # setns moves the thread that calls it for good, so a short-lived thread does that.
            with ThreadPoolExecutor(1) as executor:
                return executor.submit(make_inside, namespace.fileno()).result()
    except PermissionError:
        what = f"reach the agent in the network namespace of process {process.pid}"
        raise permission_denied(what, [Capability.SYS_PTRACE, Capability.SYS_ADMIN]) from None
    except FileNotFoundError:
        process.require_alive()
        return new_socket()  # This kernel has no network namespaces.


def _refusal(process: Process, reply: Any) -> XprobeError:
    if reply.status == XP.STATUS_BUSY:
        return in_use(process.pid, reply.detail)
    if reply.status == XP.STATUS_FORBIDDEN:
        what = f"control the agent in process {process.pid}, which is another user's"
        return permission_denied(what, [Capability.SYS_PTRACE, Capability.DAC_OVERRIDE])
    return no_answer(process)
