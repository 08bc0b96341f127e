"""Describes how to read one value, in steps that an eBPF program can take."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Register:
    """Starts from a general register at the function's entry, such as `rdi` or `x0`."""

    name: str


@dataclass(frozen=True)
class Argument:
    """Starts from an argument of a syscall or a USDT probe, counted from 0."""

    number: int


@dataclass(frozen=True)
class Returned:
    """Starts from what the function or the syscall returns."""


@dataclass(frozen=True)
class Constant:
    number: int


@dataclass(frozen=True)
class Load:
    """Replaces the word with the `bytes` bytes at the address word + `offset`, zero-extended."""

    offset: int
    bytes: int = 8


@dataclass(frozen=True)
class Word:
    """Computes up to 64 bits. A stack argument is a load from the stack pointer's register.

    The steps are: take `start`, do each load, add `addend`, shift right by `shift`, keep the low
    `bits`, and extend the sign if `is_signed`.
    """

    start: Register | Argument | Returned | Constant
    loads: tuple[Load, ...] = ()
    addend: int = 0
    shift: int = 0
    bits: int = 64
    is_signed: bool = True


@dataclass(frozen=True)
class Recipe:
    """Says how to read a value and what it is.

    The word of a `real` has the bits of a float or a double. That of a `string` is an address.
    """

    type: Literal["integer", "boolean", "real", "string"]
    word: Word
    # A string has this many bytes. With None it ends at a NUL.
    length: Word | None = None
    # A string that ends at a NUL also ends here, as one in a `char[16]` does.
    most_bytes: int | None = None
