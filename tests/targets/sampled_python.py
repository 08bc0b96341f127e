"""Spins where it is told to, for so many milliseconds of CPU time, and answers with when it did."""

import sys
import threading
import time


class Worker:
    def spin(self, ms):
        end = time.thread_time() + ms / 1000
        while time.thread_time() < end:
            for _ in range(20_000):
                pass


def first(ms):
    Worker().spin(ms)


def second(ms):
    def nested():
        Worker().spin(ms)

    nested()


def thread(ms):
    started = threading.Thread(target=first, args=(ms,))
    started.start()
    started.join()
    return started.native_id


def sleeper():
    time.sleep(1000)


threading.Thread(target=sleeper, daemon=True).start()
print("ready", flush=True)
for line in sys.stdin:
    what, ms = line.split()
    began = time.monotonic_ns()
    tid = globals()[what](int(ms)) or threading.get_native_id()
    print(tid, began, time.monotonic_ns(), flush=True)
print("done 0")
