"""Says where the bytes of a parameter or a field lie, and makes the word that reads them."""

from dataclasses import dataclass, replace

from xprobe.target.values import words
from xprobe.target.values.recipe import Word
from xprobe.target.values.refusal import ValueRefused


@dataclass(frozen=True)
class Memory:
    address: Word


@dataclass(frozen=True)
class Nowhere:
    """Stands for bytes that a probe cannot read. `reason` follows their name in a sentence."""

    reason: str


@dataclass(frozen=True)
class Piece:
    """Says where `size` bytes lie, which start `offset` bytes into the whole."""

    offset: int
    size: int
    source: Word | Memory | Nowhere


@dataclass(frozen=True)
class Pieces:
    """Stands for something that lies in one register, or is spread over several."""

    pieces: tuple[Piece, ...]


Place = Memory | Pieces | Nowhere

IN_VECTOR_REGISTER = Nowhere("lies in a floating-point register, which a probe cannot read")
OPTIMISED_OUT = Nowhere("was optimised out")


def in_word(word: Word) -> Pieces:
    return Pieces((Piece(0, 8, word),))


def read(place: Place, bit_offset: int, bits: int) -> Word | Nowhere:
    """Returns the unsigned word that has up to 64 of a place's bits."""
    if isinstance(place, Nowhere):
        return place
    if isinstance(place, Memory):
        offset, shift = divmod(bit_offset, 8)
        if shift + bits > 64:
            return Nowhere("is spread over more than 8 bytes")
        word = words.loaded(words.plus(place.address, offset), (shift + bits + 7) // 8)
        return replace(word, shift=shift, bits=bits, is_signed=False)
    for piece in place.pieces:
        within = bit_offset - 8 * piece.offset
        if 0 <= within < 8 * piece.size:
            if within + bits > 8 * piece.size:
                return Nowhere("is spread over several registers")
            if not isinstance(piece.source, Word):
                return read(piece.source, within, bits)
            if within + bits <= 64:
                return replace(piece.source, shift=within, bits=bits, is_signed=False)
    return OPTIMISED_OUT


def address_of(place: Place, bit_offset: int, name: str) -> Word:
    """Returns the address of a place's bits, or refuses if they are not in memory."""
    if isinstance(place, Memory):
        return words.plus(place.address, bit_offset // 8)
    reason = place.reason if isinstance(place, Nowhere) else "is in registers, and has no address"
    raise ValueRefused(f"{name} {reason}.")
