"""Calls each kind of function of shop.compiled_cart, from the folder that it is given."""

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


for _ in range(23):
    plain()
    raising()
    cart.calls_back(callback)
    list(interleaving())
