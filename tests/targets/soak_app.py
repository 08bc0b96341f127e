"""The target of tests/soak.py: two workers, and a churn of threads and children.

`work` starts all that and `rest` stops it; `burst N` makes N steps at full speed, and `doze N` N
short sleeps. Each answers with what every worker has counted so far. The checksum is the number
of wrong results.
"""

import ctypes
import gc
import itertools
import json
import os
import subprocess
import sys
import threading
import time
import warnings
from collections import Counter
from contextlib import contextmanager

STALL_US = 30_000
# Long enough for xprobe to give a child the agent and a py-spy.
LINGER_S = 1.5
counts, counting = Counter(), threading.Lock()


def count(what, by=1):
    with counting:
        counts[what] += by


def mixed(value):
    return (value * 2654435761 ^ value >> 7) % 2**32


def step(library, value, stall_us=0):
    count("wrong", library.soak_step(value, stall_us) != mixed(value))
    count("steps")


def errand(value):
    return mixed(value) % 100


def fork_child(value, seconds=0.0, then_exec=False, library=None):
    if pid := os.fork():
        return pid
    end = time.monotonic() + seconds
    while errand(value) >= 0 and time.monotonic() < end:
        time.sleep(0.02)
    if then_exec:
        os.execv("/bin/sh", ["sh", "-c", f"exit {errand(value)}"])
    os._exit(library.soak_work(value, 0) % 100 if library else errand(value))


def reap(pid, value):
    count("wrong", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) != mixed(value) % 100)
    count("children")


def serve_requests(library, value):
    step(library, value, STALL_US * (value % 500 == 499))
    count("wrong", sum(each * each for each in range(6000)) != 71_982_001_000)


def churn_in_worker(library, value):
    thread = threading.Thread(target=step, args=(library, value))
    thread.start()
    thread.join()
    count("threads")
    if value % 10 == 0:
        reap(fork_child(value, library=library), value)
        gc.collect(0)
        count("collections")


def churn_brief_children(value):
    if value % 2:
        reap(fork_child(value, then_exec=value % 4 == 1), value)
    else:
        reap(os.posix_spawn("/bin/sh", ["sh", "-c", f"exit {errand(value)}"], {}), value)


def churn_lasting_children(value):
    if value % 3:
        reap(fork_child(value, LINGER_S, then_exec=value % 3 == 1), value)
    else:
        program = f"import time; time.sleep({LINGER_S}); exit({errand(value)})"
        reap(os.posix_spawn(sys.executable, [sys.executable, "-c", program], os.environ), value)


@contextmanager
def repeating(*jobs):
    """Each job is a pause and a function of a number, and has a thread."""
    is_over = threading.Event()

    def repeat(pause_s, function):
        for value in itertools.count():
            if is_over.wait(pause_s):
                return
            function(value)

    threads = [threading.Thread(target=repeat, args=job, daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    yield
    is_over.set()
    for thread in threads:
        thread.join()


def worker(path):
    library = ctypes.CDLL(path)
    # A burst keeps the GIL, or each of its steps would wait for the other threads.
    hasty = ctypes.PyDLL(path)
    for function in (library.soak_step, library.soak_work, hasty.soak_step):
        function.restype = ctypes.c_uint32
    library.soak_start()
    step(library, 0)
    requests = 0.006, lambda value: serve_requests(library, value)
    churn = 0.05, lambda value: churn_in_worker(library, value)

    def obey(word, times):
        for value in range(times):
            step(hasty, value) if word == "burst" else time.sleep(1e-5)
        return counts

    answer([requests, requests, churn], obey)


def boss(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    workers = [subprocess.Popen([sys.executable, __file__, path, "work"], **pipes) for _ in "ab"]

    def obey(word, times):
        for each in workers:
            print(word, times, file=each.stdin)
        found = {each.pid: json.loads(each.stdout.readline()) for each in workers}
        return found | {os.getpid(): counts}

    for each in workers:
        each.stdout.readline()
    answer([(0.1, churn_brief_children), (0.5, churn_lasting_children)], obey)
    wrong = sum(each.get("wrong", 0) for each in obey("rest", 0).values())
    for each in workers:
        each.communicate()
    print("done", wrong + sum(each.returncode != 0 for each in workers))


def answer(jobs, obey):
    print("ready", flush=True)
    working = None
    for line in sys.stdin:
        word, times = [*line.split(), 0][:2]
        if word == "work":
            (working := repeating(*jobs)).__enter__()
        elif word == "rest" and working:
            working = working.__exit__(None, None, None)
        found = obey(word, int(times))
        with counting:
            print(json.dumps(found), flush=True)


if __name__ == "__main__":
    # So that every collection is one that was counted.
    gc.disable()
    warnings.simplefilter("ignore", DeprecationWarning)  # of a fork beside threads
    (worker if sys.argv[2:] else boss)(sys.argv[1])
