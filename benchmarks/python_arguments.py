"""Answers each function's name with the nanoseconds of CPU time that one call of it takes."""

import json
import sys
import time

try:
    import torch
except ImportError:
    torch = None

CALLS = 2000


class Request:
    def __init__(self):
        self.user, self.scope = 1237, {"type": "http", "path": "/api/v1/orders"}


def with_number(number):
    return 1237


def with_text(text):
    return 1237


def with_attribute(owner):
    return 1237


def with_key(request):
    return 1237


def with_tensor(tensor):
    return 1237


ARGUMENTS = {
    "with_number": 1237,
    "with_text": "a3f1c2d4-5b6e-4f70-8a91-b2c3d4e5f607",
    "with_attribute": Request(),
    "with_key": Request(),
    "with_tensor": torch and torch.zeros(8, 3, 224),
}


def ns_a_call(function, argument):
    began = time.thread_time_ns()
    for _ in range(CALLS):
        function(argument)
    return (time.thread_time_ns() - began) // CALLS


print(json.dumps([f"3.{sys.version_info.minor}", bool(torch)]), flush=True)
for line in sys.stdin:
    name = line.split()[0]
    print(ns_a_call(globals()[name], ARGUMENTS[name]), flush=True)
