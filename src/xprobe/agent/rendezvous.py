"""Where the agents of a launched command and of its descendants call xprobe, and forks do."""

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
    """What the user has told NVTX or CUDA to load, unless that is an agent."""
    path = os.fsdecode(environment.get(os.fsencode(variable), b""))
    return path if path and not names_agent(path) else None


def names_agent(path: str) -> bool:
    return XP.LIBRARY_NAME in path or XP.ENTRY_NAME in path


def new_address(most_seccomp_filters: int) -> bytes:
    """As protocol.h describes XP_LAUNCH_VARIABLE. A process with more filters does not call."""
    numbers = [*(secrets.randbits(64) for _ in range(3)), most_seccomp_filters]
    return b":".join(b"%x" % each for each in numbers)


def address_in(environment: Mapping[bytes, bytes]) -> bytes:
    return environment[_LAUNCH]


def invitation(environment: Mapping[bytes, bytes], variables: Iterable[str]) -> dict[bytes, bytes]:
    """What brings the agent in. Only a program that uses NVTX or CUDA ever loads it."""
    added = {_LAUNCH: new_address(seccomp_filters("self"))}
    for variable in variables:
        is_preloaded = environment.get(os.fsencode(variable)) == bytes(library_path())
        if not is_preloaded and not other_tool(environment, variable):
            added[os.fsencode(variable)] = os.fsencode(entry_path())
    return added


def why_unreachable(pid: int, environment: Mapping[bytes, bytes]) -> str | None:
    """What would keep the agent of one of the command's processes from calling xprobe."""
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


class Rendezvous:
    """It has a thread of its own, because a program waits for the answer.

    Anyone can see the socket's name, so each side proves itself by a secret from the address.
    """

    def __init__(
        self,
        address: bytes,
        welcome: Callable[[Channel, int, int], None],
        listener: socket.socket | None = None,
        promise: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        """`welcome` gets the channel, the request's type, and the proof for its answer.

        `promise` is called again and again, with how long a caller should now be ready to wait.
        """
        parts = (int(part, 16) for part in address.split(b":"))
        socket_id, self._their_proof, self._our_proof, _ = parts
        self._welcome, self._promise = welcome, promise
        self._unanswered: deque[tuple[int, int]] = deque(maxlen=_BACKLOG)
        self._listener = listener or new_socket()
        self._listener.bind(socket_address(socket_id))
        self._listener.listen(_BACKLOG)
        self._is_closing = threading.Event()
        promise(_PROMISE_S)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def take_unanswered(self) -> list[tuple[int, int]]:
        """The pid of each agent that went on with no answer, and when it called by its clock."""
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
                    if key.data:
                        waiting.unregister(key.fileobj)
                        self._greet(key.data)
                        continue
                    try:
                        connection = self._listener.accept()[0]
                        waiting.register(connection, selectors.EVENT_READ, Channel(connection))
                    except OSError:  # out of descriptors, until some process ends
                        self._is_closing.wait(0.1)
            callers = [key.data for key in waiting.get_map().values() if key.data]
        self._turn_away(callers)

    def _turn_away(self, callers: list[Channel]) -> None:
        """Notes the agents that have called in vain, those still in the backlog too."""
        self._listener.setblocking(False)
        with suppress(OSError):  # the backlog is empty
            for _ in range(len(callers) + _BACKLOG):
                channel = callers.pop() if callers else Channel(self._listener.accept()[0])
                # One that still waits has done nothing while the recording went on.
                self._hear(channel)
                channel.close()

    def _greet(self, channel: Channel) -> None:
        if request := self._hear(channel):
            with suppress(OSError):
                self._welcome(channel, request.type, self._our_proof)
                return
            self._unanswered.append((channel.peer_pid, request.called_ns))
        channel.close()

    def _hear(self, channel: Channel) -> Any:
        """The request of an agent that waits for its answer, or None."""
        request = channel.receive(xp.request)
        if not request or request.secret != self._their_proof:
            return None
        channel.receive(xp.request)  # which shows whether it has hung up
        if channel.is_open and request.version == XP.AGENT_VERSION:
            return request
        self._unanswered.append((channel.peer_pid, request.called_ns))
        return None
