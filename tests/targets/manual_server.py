"""The Python program of the manual's examples."""

import gc
import os
import time

import nvtx


def handle_request():
    with nvtx.annotate("request", domain="io"):
        sum(range(20_000))
        gc.collect(0)
    time.sleep(0.004)


def serve():
    print("ready", flush=True)
    parent = os.getppid()
    while os.getppid() == parent:
        handle_request()


if __name__ == "__main__":
    until = time.monotonic() + 0.5
    while time.monotonic() < until:
        handle_request()
