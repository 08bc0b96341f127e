"""Evaluates each line, and answers with its JSON. It runs on CPython 3.9 and later."""

import _thread
import asyncio
import contextlib
import ctypes
import functools
import gc
import json
import os
import queue
import sys
import threading
import time


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def leaf():
    pass


def repeat(function, count, *arguments):
    for _ in range(count):
        function(*arguments)


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


@logged
def decorated():
    def nested():
        pass

    nested()


@functools.lru_cache(maxsize=0)
def cached():
    pass


class Shape:
    def method(self):
        pass

    @staticmethod
    def static():
        pass

    @classmethod
    def of_class(cls):
        pass

    @property
    def size(self):
        return 1

    class Inner:
        def method(self):
            pass


def fails(depth):
    if depth:
        fails(depth - 1)
    raise ValueError


def größe():
    pass


def never_called():
    pass


def everything():
    Shape().method(), Shape.static(), Shape.of_class(), Shape().size, Shape.Inner().method()
    decorated(), cached(), größe(), fib(3)
    with contextlib.suppress(ValueError):
        fails(2)


def by_cprofile(function, count):
    """Calls by first line."""
    import cProfile

    with cProfile.Profile() as profiler:
        repeat(function, count)
    own = (each for each in profiler.getstats() if getattr(each.code, "co_filename", 0) == __file__)
    return {each.code.co_firstlineno: each.callcount for each in own}


def numbers():
    yield 1
    leaf()
    yield 2


def guarded():
    try:
        yield
    finally:
        leaf()


def delegating():
    yield from numbers()


async def waits():
    for _ in range(3):
        await asyncio.sleep(0)


async def sleeps():
    await asyncio.sleep(1000)


async def stream():
    yield 1
    await asyncio.sleep(0)
    yield 2


async def tasks():
    await asyncio.gather(*[waits() for _ in range(7)])
    task = asyncio.ensure_future(sleeps())
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    return [each async for each in stream()]


def generators():
    list(delegating())
    next(numbers())  # dropped half way, as is the next
    next(guarded())
    thrown = numbers()
    next(thrown)
    with contextlib.suppress(KeyError):
        thrown.throw(KeyError)
    moved = numbers()
    next(moved)
    in_thread(list, moved)


def in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


def in_bare_thread(count):
    done = queue.Queue()
    _thread.start_new_thread(lambda: done.put(repeat(leaf, count)), ())
    done.get()


def in_native_thread():
    libc, thread = ctypes.CDLL("libpthread.so.0"), ctypes.c_ulong()
    body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: leaf())
    libc.pthread_create(ctypes.byref(thread), None, body, None)
    libc.pthread_join(thread, None)


jobs = queue.Queue()


def work():
    while True:
        repeat(leaf, jobs.get())
        jobs.task_done()


def in_old_thread(count):
    jobs.put(count)
    jobs.join()


def in_child(function, *arguments):
    """What it returns there."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        os.write(writer, json.dumps(function(*arguments)).encode())
        os._exit(0)
    os.close(writer)
    assert os.waitpid(child, 0)[1] == 0
    with open(reader) as answer:
        return json.load(answer)


def collect(cycles, generation):
    for _ in range(cycles):
        cycle = []
        cycle.append(cycle)
    del cycle
    return gc.collect(generation)


def is_blocked_on(thread, fd):
    """Says whether the thread is in a syscall whose first argument is `fd`."""
    with open(f"/proc/self/task/{thread.native_id}/syscall") as call:
        return call.read().split()[1:2] == [hex(fd)]


def hog_gil(count):
    """Each time, another thread has to wait for 20 ms of native code that keeps the GIL."""
    libc = ctypes.PyDLL(None)
    ends = ctypes.c_int * 2
    go, done = ends(), ends()
    for each in (go, done):
        libc.pipe(each)

    def waiter():
        for _ in range(count):
            os.write(done[1], b".")
            os.read(go[0], 1)

    thread = threading.Thread(target=waiter)
    thread.start()
    for _ in range(count):
        os.read(done[0], 1)
        while not is_blocked_on(thread, go[0]):
            time.sleep(0.001)
        libc.write(go[1], b".", 1), libc.usleep(20_000), libc.usleep(0)
    thread.join()
    return thread.native_id


def takes(*given, **named):
    pass


def plain(number, text, thing=None):
    return lambda: number


def state():
    """All that a tracer might leave behind."""
    found = [
        repr(sys.getprofile()),
        len(gc.callbacks),
        [each for each in dir(sys) if "xprobe" in each],
    ]
    if monitoring := getattr(sys, "monitoring", None):
        return [*found, [monitoring.get_tool(each) for each in range(6)]]
    # The hook is the seventh or the eighth word of the thread's state.
    ctypes.pythonapi.PyThreadState_Get.restype = ctypes.c_void_p
    thread = ctypes.pythonapi.PyThreadState_Get()
    return [
        *found,
        ctypes.c_void_p.from_address(thread + (56 if sys.version_info < (3, 11) else 64)).value,
    ]


if __name__ == "__main__":
    gc.disable()
    threading.Thread(target=work, daemon=True).start()
    print("ready", flush=True)
    for line in sys.stdin:
        if line.startswith(("import", "from", "exec ")):
            print(exec(line.removeprefix("exec ")), flush=True)
        else:
            print(json.dumps(eval(line)), flush=True)
    print("done 0")
