"""Calls each kind of function of shop.compiled_cart, from the folder that it is given."""

import contextlib
import sys
import time

sys.path.insert(0, sys.argv[1])
from shop import compiled_cart as cart


def plain():
    cart.nap()
    cart.descend(2)
    cart.both_ways(2)


def raising():
    try:
        cart.fail()
    except ValueError:
        return


def callback():
    return cart.descend(0)


def interleaving():
    """The first generator outlives the second, by a sleep."""
    first, second = cart.items(2), cart.items(2)
    next(first), next(second)
    list(second)
    time.sleep(0.002)
    return first


def throwing():
    """Each exception must come out as it went in, whether or not the generator has started."""
    for steps in range(2):
        generator = cart.thrown_into()
        for _ in range(steps):
            next(generator)
        with contextlib.suppress(KeyError):
            generator.throw(KeyError())


for _ in range(23):
    throwing()
    plain()
    raising()
    cart.calls_back(callback)
    list(interleaving())
