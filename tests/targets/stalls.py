"""A threaded server with planted stalls. It speaks as stalls.c does."""

import ctypes
import gc
import json
import mmap
import os
import socket
import statistics
import subprocess
import sys
import threading
import time

CAUSES = ["gc", "gil", "lock", "io", "sleep", "page_fault", "run_queue", "on_cpu"]
STALL_S, EVERY, FRESH_BYTES = 0.03, 10, 48 << 20
RIVAL = """import sys, time
while sys.stdin.buffer.read(1):
    until = time.monotonic() + 0.03
    while time.monotonic() < until: pass"""

libc = ctypes.PyDLL(None)
lock, hold, held = threading.Lock(), threading.Semaphore(0), threading.Semaphore(0)
hog_reads, hog_writes = os.pipe()
journal = os.open(os.path.join(sys.argv[1], "journal"), os.O_WRONLY | os.O_CREAT)
block, heap = bytes(1 << 20), [[] for _ in range(1_000_000)]
all_cpus = os.sched_getaffinity(0)
rivals = [
    subprocess.Popen([sys.executable, "-c", RIVAL], stdin=subprocess.PIPE, bufsize=0)
    for _ in range(3)
]
for each in rivals:
    os.sched_setaffinity(each.pid, {min(all_cpus)})


def compute(steps):
    return sum(range(steps))


def extra_work():
    return compute(30 * STEPS_A_MS)


def handle(cause, fresh):
    compute(STEPS_A_MS)
    with lock:
        until = time.monotonic() + STALL_S
    if cause == "gc":
        gc.collect()
    elif cause == "gil":
        os.write(hog_writes, b".")
        while not hogged:
            pass
    elif cause == "sleep":
        time.sleep(STALL_S)
    elif cause == "page_fault":
        fresh[::4096] = block[: FRESH_BYTES // 4096]
    elif cause == "on_cpu":
        extra_work()
    while cause == "io" and time.monotonic() < until:
        os.pwrite(journal, block, 0)
        os.fsync(journal)
    while cause == "run_queue" and time.monotonic() < until:
        os.sched_yield()


def holder():
    while hold.acquire():
        with lock:
            held.release()
            time.sleep(STALL_S)


hogged = []


def hog():
    while os.read(hog_reads, 1):
        libc.usleep(30_000)
        hogged.append(True)


def worker(channel):
    while cause := channel.recv(100).decode():
        fresh = None
        if cause == "page_fault":
            fresh = mmap.mmap(-1, FRESH_BYTES, mmap.MAP_PRIVATE)
            fresh.madvise(mmap.MADV_NOHUGEPAGE)
        elif cause == "lock":
            hold.release(), held.acquire()
        elif cause == "run_queue":
            os.sched_setaffinity(0, {min(all_cpus)})
            for rival in rivals:
                rival.stdin.write(b".")
        began = time.monotonic_ns()
        handle(cause, fresh)
        times = began, time.monotonic_ns()
        hogged.clear()
        if cause == "run_queue":
            os.sched_setaffinity(0, all_cpus)
        channel.send(json.dumps(times).encode())


calibrated = time.thread_time()
compute(3_000_000)
STEPS_A_MS = int(3000 / (time.thread_time() - calibrated))
pairs = [socket.socketpair() for _ in range(3)]
for target, arguments in [(holder, ()), (hog, ()), *((worker, pair[1:]) for pair in pairs)]:
    threading.Thread(target=target, args=arguments, daemon=True).start()
gc.disable()
print("ready", flush=True)
for line in sys.stdin:
    requests, has_stalls = map(int, line.split())
    stalls, latencies = [], []
    for index in range(requests):
        cause = CAUSES[index // EVERY % len(CAUSES)] if has_stalls and not index % EVERY else "-"
        channel, sent = pairs[index % 3][0], time.monotonic_ns()
        channel.send(cause.encode())
        times = json.loads(channel.recv(100))
        if cause != "-":
            stalls.append([cause, *times])
        latencies.append(time.monotonic_ns() - sent)
    print(json.dumps({"stalls": stalls, "median_ns": statistics.median(latencies)}), flush=True)
print("done 0")
