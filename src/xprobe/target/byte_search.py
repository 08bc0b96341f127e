"""Searches tables, machine code and stacks as bytes, which is far faster than parsing them."""

from collections.abc import Iterator


def find_all(data: bytes, needle: bytes, start: int = 0) -> Iterator[int]:
    """Yields every offset of `needle` in `data` from `start` on, even where matches overlap."""
    at = data.find(needle, start)
    while at >= 0:
        yield at
        at = data.find(needle, at + 1)
