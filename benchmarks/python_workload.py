"""Times itself: each line names a workload and a tool, and is answered in nanoseconds."""

import cProfile
import json
import sys
import time


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


class Account:
    def __init__(self, number):
        self.number, self.entries = number, []

    def add(self, amount):
        if amount % 97 == 0:
            raise ValueError(amount)
        self.entries.append(amount)

    def large(self):
        return (each for each in self.entries if each > 100)


def mixed():
    """Calls, builtins, generators and a few exceptions."""
    accounts = [Account(number) for number in range(50)]
    for amount in range(20_000):
        try:
            accounts[amount % 50].add(amount)
        except ValueError:
            continue
    return json.dumps({each.number: sum(each.large()) for each in accounts}), fib(15)


def selected():
    pass


def timed(body, tool):
    start = stop = selected
    if tool == "viztracer":
        from viztracer import VizTracer

        tracer = VizTracer(verbose=0, register_global=False)
        start, stop = tracer.start, tracer.stop
    elif tool == "cprofile":
        profiler = cProfile.Profile()
        start, stop = profiler.enable, profiler.disable
    start()
    began = time.thread_time_ns()
    body()
    spent = time.thread_time_ns() - began
    stop()
    return spent


BODIES = {"fib": lambda: fib(23), "mixed": mixed}
for line in sys.stdin:
    name, tool = line.split()
    print(timed(BODIES[name], tool), flush=True)
