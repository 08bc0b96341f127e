"""A stopped thread's registers, whatever the instruction set."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from xprobe.agent.injection.calls import Call

GENERAL_REGISTERS = 1


@dataclass(frozen=True)
class Frame:
    """What rt_sigreturn resumes from. The rest are places in it."""

    address: int
    contents: bytes
    signal_stack: int
    pc: int
    result: int


@dataclass(frozen=True)
class Interrupted:
    """What looks like a signal's frame. It may be left over from a handler that has returned."""

    address: int
    pc: int
    signal_mask: int


class ThreadState(ABC):
    """Making one also repairs a call that the stop made fail, so that the thread can just go on."""

    pc: int
    sp: int
    thread_pointer: int
    call: Call | None

    @abstractmethod
    def return_address(self) -> int:
        """In a function that keeps no frame."""

    @abstractmethod
    def frame(self, signal_mask: int) -> Frame:
        """Below the stack pointer. An unfinished call is made again. Raises `NotNow`."""

    @abstractmethod
    def divert(self, pc: int, sp: int, argument: int) -> None: ...

    @abstractmethod
    def signal_frames(self, stack: bytes) -> Iterator[Interrupted]:
        """`stack` is the memory from the stack pointer up."""


def occurrences(data: bytes, pattern: bytes, first: int) -> Iterator[int]:
    at = data.find(pattern, first)
    while at >= 0:
        yield at
        at = data.find(pattern, at + 1)
