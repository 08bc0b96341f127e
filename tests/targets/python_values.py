"""Passes objects of every sort to functions. It evaluates each line, and prints the result as JSON.

Any of its code that a reader of values could be tempted to run adds to TRAPPED.
"""

import _thread
import asyncio
import collections
import dataclasses
import enum
import functools
import gc
import json
import operator
import os
import signal
import sys
import types
import typing

TRAPPED = []


def trap(name, result=None):
    def method(*_):
        TRAPPED.append(name)
        return result

    return method


class Plain:
    shared = "of the class"

    def __init__(self, a):
        self.a = a

    __repr__ = __str__ = trap("repr", "")


class Slotted:
    __slots__ = ("a", "name")

    def __init__(self, a):
        self.a = a


@dataclasses.dataclass
class Data:
    a: int
    name: str = "default"


class Point(typing.NamedTuple):
    a: int
    name: str


class Colour(enum.Enum):
    RED = 37


class Level(enum.IntEnum):
    HIGH = 41


class Letter(str, enum.Enum):  # noqa: UP042
    K = "k"


class Computed:
    """Has a property that hides what its instances store."""

    a = property(trap("property"))
    __len__ = trap("len", 0)
    __getitem__ = trap("getitem")

    def __init__(self):
        self.__dict__["a"] = "hidden"


class Cached:
    @functools.cached_property
    def a(self):
        return "cached"

    name = functools.cached_property(trap("cached_property"))


class Fallback(Plain):
    __getattr__ = trap("getattr")


class Intercepting(Plain):
    __getattribute__ = trap("getattribute")


class Thief:
    """Has descriptors that were made for other types."""

    a = Slotted.a
    __len__ = list.__len__
    __getitem__ = dict.__getitem__


class Key(str):
    """Collides with the str of the same text."""

    __hash__ = str.__hash__
    __eq__ = trap("eq", False)


class Rehashed(str):
    """Equals the str of the same text, but a dict does not take one for the other."""

    def __hash__(self):
        return 37


class Agreeing(str):
    """Stands in a dict for the str of the same text, by its own __eq__."""

    __hash__ = str.__hash__
    __eq__ = trap("eq", True)


class Asking(dict):
    """Has special methods that are other methods of dict."""

    __getitem__ = dict.__contains__
    __len__ = dict.__sizeof__


class Defaulting(dict):
    __missing__ = trap("missing")


class Row(list):
    __iter__ = trap("iter")


class Odd(list):
    __len__ = trap("len", 0)
    __getitem__ = trap("getitem")


class Number(int):
    __repr__ = __index__ = __int__ = __lt__ = trap("number", 0)


class Request:
    url = property(trap("property"))

    def __init__(self, path):
        self.scope = {"path": path, "secret-token": 1}
        self.user_id = 7

    def method(self, size):
        return size


def having(thing, **attributes):
    vars(thing).update(attributes)
    return thing


def warmed(thing):
    return thing.a and thing


def colliding(thing, name, kind=Key):
    vars(thing)[kind(name)] = 1
    TRAPPED.clear()
    return thing


def made_with(namespace, *bases):
    """Returns an instance of a class whose dict has these keys, which need not be plain strs."""
    thing = type("Made", bases, namespace)()
    TRAPPED.clear()
    return thing


def drained(container, count):
    """Returns a dict or a set that has had many items, of which only the last is left."""
    whole = container(dict.fromkeys(range(count), "left"))
    for key in range(count - 1):
        whole.pop(key) if container is dict else whole.remove(key)
    return whole


def probe(x):
    pass


def handle(request):
    pass


def every_sort(first, /, second=2, *args, only, **kwargs):
    first = "changed"
    return [first]


def closing(first, second):
    first = [first]
    return (lambda: (first, second))()


def failing(first):
    raise KeyError(first)


def counting(first, second):
    for number in range(first):
        first = yield lambda: second + number  # noqa: B023
    return "counted"


async def waiting(first):
    first += 1
    await asyncio.sleep(0)
    return first


def caught(function, *arguments):
    try:
        function(*arguments)
    except KeyError as error:
        return error.args[0]


def is_interrupted(thing):
    """Says whether a Ctrl-C that is pending as a call starts still reaches the program."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # No bytecode runs between these two, so the hook is the first that could handle the signal.
    steps = _thread.interrupt_main, functools.partial(probe, thing)
    try:
        [*map(operator.methodcaller("__call__"), steps)]
    except KeyboardInterrupt:
        return True
    return False


def probe_unfilled(kind):
    """Probes a list or a tuple that C has yet to fill, such as gc.get_objects() can return."""
    import ctypes

    make = getattr(ctypes.pythonapi, f"Py{kind}_New")
    make.restype, make.argtypes = ctypes.py_object, [ctypes.c_ssize_t]
    probe(make(2))


def state_after_probing(things):
    """Returns all that the program can see of some objects, and whether probing changes it."""

    def state():
        return [
            (sys.getrefcount(each), sys.getsizeof(each), [*map(id, gc.get_referents(each))])
            for each in things
        ]

    before = state()
    collections.deque(map(probe, things), 0)
    return state() == before


def collections_while_probing(thing):
    """Counts the collections in many calls, when any allocation of a container would start one."""
    gc.enable(), gc.set_threshold(1), gc.collect()
    before = gc.get_stats()[0]["collections"]
    for _ in range(1000):
        probe(thing)
    after = gc.get_stats()[0]["collections"]
    gc.disable()
    return after - before


def start_without_frame(function):
    """Tells the tracer that a function starts, as compiled code does, with no frame for it."""
    start = sys.monitoring.events.PY_START
    callback = sys.monitoring.register_callback(4, start, None)
    callback(function.__code__, 0)


def in_child(function, *arguments):
    if not (pid := os.fork()):
        function(*arguments)
        os._exit(0)
    return os.waitpid(pid, 0)[1]


def module_with(**attributes):
    return having(types.ModuleType("made"), **attributes)


if __name__ == "__main__":
    gc.disable()
    print("ready", flush=True)
    for line in sys.stdin:
        if line.startswith("exec "):
            print(json.dumps(exec(line.removeprefix("exec "))), flush=True)
        else:
            print(json.dumps(eval(line), default=lambda _: "?"), flush=True)
    print("done 0")
