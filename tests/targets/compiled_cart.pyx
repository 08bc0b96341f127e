# cython: profile=True, language_level=3
import time


def nap():
    time.sleep(0.002)


def descend(depth):
    return descend(depth - 1) + 1 if depth else 0


cpdef int both_ways(int value):
    return value + 1


def calls_back(callback):
    both_ways(1)
    return callback()


def fail():
    raise ValueError


def items(count):
    for item in range(count):
        yield item


def thrown_into():
    yield 1
