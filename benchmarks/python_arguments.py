"""Answers each line with the nanoseconds of CPU time that one call of `handle` takes."""

import json
import sys
import time

try:
    import torch
except ImportError:
    torch = None

CALLS = 10_000


class Request:
    def __init__(self):
        self.user, self.scope = 1237, {"type": "http", "path": "/api/v1/orders"}


def handle(number, text, request, tensor):
    return number


def ns_a_call():
    request, tensor = Request(), torch and torch.zeros(8, 3, 224)
    began = time.thread_time_ns()
    for number in range(CALLS):
        handle(number, "a3f1c2d4-5b6e-4f70-8a91-b2c3d4e5f607", request, tensor)
    return (time.thread_time_ns() - began) // CALLS


print(json.dumps([f"3.{sys.version_info.minor}", bool(torch)]), flush=True)
for _ in sys.stdin:
    print(ns_a_call(), flush=True)
