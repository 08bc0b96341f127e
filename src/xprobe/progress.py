"""Lets any layer say what slow thing it is doing, without knowing who shows that or how.

The listener is called at once, on the caller's thread. No thread redraws anything, because xprobe
forks and uses ptrace while it arms. With no listener, a step does nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
# A listener gets the steps that are under way, outermost first. With none, it shows nothing.
Listener = Callable[[Sequence[str]], None]

_listener: Listener | None = None
_steps: list[str] = []


@contextmanager
def reported_to(listener: Listener | None) -> Iterator[None]:
    """Sends the steps of a block to a listener, or with None to nobody."""
    global _listener
    clear()
    before, _listener = _listener, listener
    try:
        yield
    finally:
        clear()
        _listener = before


@contextmanager
def step(text: str) -> Iterator[None]:
    """Marks a block, or as a decorator a function, with a phrase such as "compiling eBPF"."""
    if not (listener := _listener):
        yield
        return
    _steps.append(text)
    try:
        listener(_steps)
        yield
    finally:
        _steps.pop()
        listener(_steps)


def nth(noun: str, index: int, total: int) -> str:
    """Words the step for one of several things, as in "process 3 of 8". A lone one has no words."""
    return f"{noun} {index + 1:,} of {total:,}" if total > 1 else ""


def counting(verb: str, noun: str, items: Sequence[Item]) -> Iterator[Item]:
    """Yields many small items, and now and then reports how far the loop has come."""
    stride = max(len(items) // 100, 20)
    for index, item in enumerate(items):
        if _listener and index % stride == 0:
            _listener([*_steps, f"{verb} {nth(noun, index, len(items)) or f'a {noun}'}"])
        yield item


def clear() -> None:
    """Takes the steps off the screen. Call it before printing anything else."""
    if _listener:
        _listener(())
