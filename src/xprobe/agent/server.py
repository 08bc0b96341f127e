"""Accepts connections from agents that join a recording, and tells them where to connect.

The agents in a launched command and its descendants find the address in their environment. The
forks of an attached process inherit it from their parent's agent.
"""

import os
import secrets
import selectors
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from xprobe.agent.channel import Channel, new_socket, socket_address
from xprobe.agent.files import entry_path, library_path
from xprobe.agent.layout import XP, xp
from xprobe.errors import XprobeError
from xprobe.target.linux import seccomp_filters
from xprobe.target.process.process import Process

_LAUNCH = os.fsencode(XP.LAUNCH_VARIABLE)
_BACKLOG = 4096
_PROMISE_EVERY_S, _PROMISE_S = 0.2, 1.0


def other_tool(environment: Mapping[bytes, bytes], variable: str) -> str | None:
    """Returns the library that the user has told NVTX or CUDA to load, unless it is the agent."""
    path = os.fsdecode(environment.get(os.fsencode(variable), b""))
    return path if path and not names_agent(path) else None


def names_agent(path: str) -> bool:
    return XP.LIBRARY_NAME in path or XP.ENTRY_NAME in path


def new_address(most_seccomp_filters: int) -> bytes:
    """Makes a random address for a server, in the form of XP_LAUNCH_VARIABLE in protocol.h.

    A process with more than `most_seccomp_filters` filters does not connect to it.
    """
    numbers = [*(secrets.randbits(64) for _ in range(3)), most_seccomp_filters]
    return b":".join(b"%x" % number for number in numbers)


def address_in(environment: Mapping[bytes, bytes]) -> bytes:
    return environment[_LAUNCH]


def join_variables(
    environment: Mapping[bytes, bytes], variables: Iterable[str]
) -> dict[bytes, bytes]:
    """Returns the variables to add so that a launched command's agents join the recording.

    `variables` are those by which NVTX or CUDA loads a tool, so only a program that uses one of
    them ever loads the agent.
    """
    added = {_LAUNCH: new_address(seccomp_filters("self"))}
    for variable in variables:
        is_preloaded = environment.get(os.fsencode(variable)) == bytes(library_path())
        if not is_preloaded and not other_tool(environment, variable):
            added[os.fsencode(variable)] = os.fsencode(entry_path())
    return added


def why_unreachable(pid: int, environment: Mapping[bytes, bytes]) -> str | None:
    """Returns what keeps the agent in one of the command's processes from connecting, if any."""
    with suppress(OSError, XprobeError):
        own = Process(pid).first_environment()
        if own and b"%s=%s" % (_LAUNCH, environment[_LAUNCH]) not in own:
            return "was started without xprobe's variables"
        if not os.path.samefile(f"/proc/{pid}/ns/net", "/proc/self/ns/net"):
            return "is in another network namespace"
        if os.path.isdir(root := f"/proc/{pid}/root") and not os.path.lexists(f"{root}/proc/self"):
            return "has no /proc, in which the agent would look for a seccomp filter"
        if seccomp_filters(pid) > seccomp_filters("self"):
            return "has a seccomp filter that might not allow the agent"
    return None


class AgentServer:
    """Serves the agents that connect, on a thread of its own because their programs are waiting.

    Anyone can see the socket's name, so each side proves itself by a secret from the address.
    """

    def __init__(
        self,
        address: bytes,
        on_request: Callable[[Channel, int, int], None],
        listener: socket.socket | None = None,
        promise: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        """Starts listening at `address`.

        `on_request` gets the channel, the request's type, and the secret to put in its answer.
        `promise` is called several times a second, with how long an agent should be ready to wait.
        """
        parts = (int(part, 16) for part in address.split(b":"))
        socket_id, self._their_proof, self._our_proof, _ = parts
        self._on_request, self._promise = on_request, promise
        self._unanswered: deque[tuple[int, int]] = deque(maxlen=_BACKLOG)
        self._listener = listener or new_socket()
        self._listener.bind(socket_address(socket_id))
        self._listener.listen(_BACKLOG)
        self._is_closing = threading.Event()
        promise(_PROMISE_S)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def take_unanswered(self) -> list[tuple[int, int]]:
        """Returns and forgets the agents that went on without an answer.

        Each is given as its pid, and the time on its own clock at which it connected.
        """
        return [self._unanswered.popleft() for _ in range(len(self._unanswered))]

    def close(self) -> None:
        self._is_closing.set()
        # This wakes the thread, and leaves the backlog to be accepted.
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RD)
        self._thread.join()
        self._listener.close()

    def _serve(self) -> None:
        with selectors.PollSelector() as waiting:
            waiting.register(self._listener, selectors.EVENT_READ)
            while not self._is_closing.is_set():
                self._promise(_PROMISE_S)
                for key, _ in waiting.select(_PROMISE_EVERY_S):
                    # A connection has its channel as its data, and the listener has none.
                    if key.data:
                        waiting.unregister(key.fileobj)
                        self._answer(key.data)
                        continue
                    try:
                        connection = self._listener.accept()[0]
                        waiting.register(connection, selectors.EVENT_READ, Channel(connection))
                    except OSError:  # xprobe is out of descriptors, until some process ends.
                        self._is_closing.wait(0.1)
            callers = [key.data for key in waiting.get_map().values() if key.data]
        self._reject_remaining(callers)

    def _reject_remaining(self, callers: list[Channel]) -> None:
        """Closes the connections that were not served, including those still in the backlog."""
        self._listener.setblocking(False)
        with suppress(OSError):  # The backlog is empty.
            for _ in range(len(callers) + _BACKLOG):
                channel = callers.pop() if callers else Channel(self._listener.accept()[0])
                # This notes an agent that gave up. One that still waits has missed no events,
                # because its program has stood still.
                self._read_request(channel)
                channel.close()

    def _answer(self, channel: Channel) -> None:
        if request := self._read_request(channel):
            with suppress(OSError):
                self._on_request(channel, request.type, self._our_proof)
                return
            self._unanswered.append((channel.peer_pid, request.called_ns))
        channel.close()

    def _read_request(self, channel: Channel) -> Any:
        """Returns the request of an agent that is waiting for its answer, or else None.

        An agent that has given up, or is of another version, is noted as unanswered.
        """
        request = channel.receive(xp.request)
        if not request or request.secret != self._their_proof:
            return None
        channel.receive(xp.request)  # A second read shows whether the agent has hung up.
        if channel.is_open and request.version == XP.AGENT_VERSION:
            return request
        self._unanswered.append((channel.peer_pid, request.called_ns))
        return None
