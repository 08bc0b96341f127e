"""Damages bytes and JSON values, and defines what counts as refusing them clearly."""

import copy
import json
from contextlib import contextmanager

from xprobe.errors import XprobeError
from xprobe.results import Result

EDGES = [
    sign * (2**bits + step)
    for bits in (0, 3, 7, 8, 12, 15, 16, 31, 32, 53, 61, 62, 63, 64)
    for step in (-1, 0, 1)
    for sign in (1, 1, -1)
]
TEXTS = [
    *("", " ", "\0", "a\0b", "\n", "'", '"', "\\", "{}", "%s", "*", ":", "\x1b[2J", "[red]", "é😀"),
    *("0", "-1", "1e400", "0x10", "nan", "null", "\ud800", "x" * 300, "9" * 4400, "_Z1fv"),
]
ODD_VALUES = [None, True, False, 0.5, 1e308, -1e308, float("nan"), float("inf"), 10**40, 10**400]
ODD_VALUES += [[], {}, [[]], [None], {"": {}}, [1, "a"]]


@contextmanager
def refusable():
    """Lets the block fail, but only with an error for the user that can be printed as JSON."""
    try:
        yield
    except XprobeError as error:
        if error.code == "INTERNAL_ERROR":
            raise
        (result := Result()).fail(error)
        require_json(result.document())


def require_json(text):
    """Parses JSON strictly, refusing NaN and Infinity."""

    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def few(random):
    """Returns a range for the changes to make. With many, the first check would refuse them all."""
    return range(random.choice((1, 1, 1, 2, 2, 3, 5, 12)))


def damaged_in_place(random, data, regions=None):
    """Overwrites a few integers in `data`, and keeps its length.

    `regions` are ranges of offsets, each as likely to be hit as any other.
    """
    if not data:
        return b""
    data = bytearray(data)
    for _ in few(random):
        at = random.choice(random.choice(regions or [range(len(data))]))
        size = random.choice((1, 1, 2, 4, 8))
        at -= at % size
        old = int.from_bytes(data[at : at + size], "little")
        other = random.randrange(len(data)) // size * size
        new = random.choice(
            (
                random.choice(EDGES),
                random.getrandbits(64),
                random.randrange(48),
                old + random.randint(-32, 32),
                old ^ 1 << random.randrange(8 * size),
                int.from_bytes(data[other : other + size], "little"),
            )
        )
        data[at : at + size] = (new % 256**size).to_bytes(size, "little")[: len(data) - at]
    return bytes(data)


def spliced(random, data, pieces):
    """Cuts parts out of text or bytes, repeats other parts, and inserts some of `pieces`."""
    for _ in few(random):
        at = random.randint(0, len(data))
        end = at + random.choice((0, 0, 1, 1, 2, 8, 60, len(data)))
        source = random.randint(0, len(data))
        piece = random.choice([data[:0], data[source : source + 40], *random.choices(pieces, k=3)])
        data = (
            data[:at]
            + piece * random.choice([1] * 100 + [2, 3] * 5 + [300, 300, 5000])
            + data[end:]
        )
    return data[:100_000]


def damaged_json(random, value):
    """Replaces, drops or repeats some of the values inside a list or a dict."""
    value = copy.deepcopy(value)
    for _ in few(random):
        if not (places := list(_places(value))):
            break
        holder, key = random.choice(places)
        alike = [other[at] for other, at in places if type(other[at]) is type(holder[key])]
        action = random.randrange(10)
        if action == 0:
            del holder[key]
        elif action == 1 and isinstance(holder, list):
            holder.insert(random.randrange(len(holder)), copy.deepcopy(holder[key]))
        elif action <= 3:
            holder[key] = copy.deepcopy(random.choice(alike))
        else:
            holder[key] = odd_value(random, holder[key])
    return value


def odd_value(random, old):
    """Returns an awkward value, mostly of the old value's type so that it passes type checks."""
    usual = {int: EDGES, float: EDGES, str: TEXTS}.get(type(old), ODD_VALUES)
    return copy.deepcopy(random.choice(random.choice([usual] * 6 + [EDGES, TEXTS, ODD_VALUES])))


def _places(holder):
    """Yields the container and the key of every value inside a JSON value."""
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])
