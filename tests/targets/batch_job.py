"""Has no steps and no requests: one thread works, one polls, and one never wakes."""

import hashlib
import sys
import threading
import time


def crunch():
    # Hashing this much lets the GIL go.
    data = bytes(1 << 22)
    while True:
        hashlib.sha256(data)


def poll_slowly():
    while True:
        time.sleep(0.05)


def wait_for_ever():
    threading.Event().wait()


for name, work in (("cruncher", crunch), ("poller", poll_slowly), ("sleeper", wait_for_ever)):
    threading.Thread(target=work, name=name, daemon=True).start()
print("ready", flush=True)
sys.stdin.readline()
