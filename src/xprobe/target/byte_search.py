"""Searches tables, machine code and stacks as bytes, which is far faster than parsing them."""

from collections.abc import Iterator


def find_all(data: bytes, needle: bytes, start: int = 0, end: int | None = None) -> Iterator[int]:
    """Yields every offset of `needle` in `data[start:end]`, even where matches overlap."""
    at = data.find(needle, start, end)
    while at >= 0:
        yield at
        at = data.find(needle, at + 1, end)
