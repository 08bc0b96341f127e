"""Builds a longer `Word` from a shorter one, or refuses a step that a word cannot express."""

from dataclasses import replace

from xprobe.target.values.recipe import Load, Word
from xprobe.target.values.refusal import ValueRefused


def as_address(word: Word) -> Word:
    """Returns the word as an address, which takes all 64 bits."""
    if word.bits != 64:
        raise ValueRefused(f"A number of {word.bits} bits is not an address.")
    return replace(word, is_signed=False)


def loaded(address: Word, size: int = 8) -> Word:
    """Returns the word that reads `size` bytes at an address."""
    address = as_address(address)
    return Word(address.start, (*address.loads, Load(address.addend, size)), bits=8 * size)


def plus(word: Word, number: int) -> Word:
    """Adds a number. The sum wraps round at the word's width, as it does in C."""
    if word.shift or word.bits not in (32, 64):
        raise ValueRefused("Only an address, or a whole number of 32 or 64 bits, can be added to.")
    addend = (word.addend + number + 2**63) % 2**64 - 2**63
    return replace(word, addend=addend)


def cast(word: Word, size: int, is_signed: bool) -> Word:
    """Converts to an integer of `size` bytes, as C does.

    The last load shrinks to what is kept, so that it cannot run off the end of a page.
    """
    bits = 8 * size
    if bits > word.bits:
        if word.is_signed and not is_signed:
            raise ValueRefused(
                f"A signed number of {word.bits} bits cannot be widened to u{bits}. Use i{bits}()."
            )
        return word
    loads = word.loads
    if loads and not word.shift:
        loads = (*loads[:-1], replace(loads[-1], bytes=min(size, loads[-1].bytes)))
    return replace(word, loads=loads, bits=bits, is_signed=is_signed)
