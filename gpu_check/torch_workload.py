"""PyTorch work for check.py. It takes commands as workload.cu does."""

import ctypes
import json
import sys
import tempfile
import time
from collections import Counter

import torch

# So that a sibling xprobe needs no root: PR_SET_PTRACER, PR_SET_PTRACER_ANY.
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)
DEVICE = sys.argv[1]
matrix = torch.randn(512, 512, device=DEVICE)
image = torch.randn(4, 16, 64, 64, device=DEVICE)
weights = torch.randn(32, 16, 3, 3, device=DEVICE)
small = torch.zeros(16, device=DEVICE)

if DEVICE == "cuda":
    import triton
    import triton.language as tl

    @triton.jit
    def triton_double(values, size: tl.constexpr):
        places = values + tl.arange(0, size)
        tl.store(places, tl.load(places) * 2)


def timed(body, count):
    began = time.monotonic_ns()
    for _ in range(count):
        body()
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.monotonic_ns() - began


def mixed():
    torch.mm(matrix, matrix)
    torch.nn.functional.conv2d(image, weights)
    if DEVICE == "cuda":
        triton_double[(1,)](small, 16)


def profiled(body, count):
    """Its time, and how often torch.profiler saw each kernel."""
    activity = getattr(torch.profiler.ProfilerActivity, DEVICE.upper())
    with torch.profiler.profile(activities=[activity]) as profile:
        ns = timed(body, count)
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profile.export_chrome_trace(file.name)
        with open(file.name) as trace:
            events = json.load(trace)["traceEvents"]
    return [ns, Counter(each["name"] for each in events if each.get("cat") == "kernel")]


def step(size):
    with torch.cuda.nvtx.range("step"):
        square = torch.ones(size, size, device=DEVICE)
        torch.mm(square, square).sum().item()


def steps():
    for size in [256] * 9 + [6144]:
        step(size)


BODIES = {"mixed": mixed, "steps": steps, "launches": lambda: small.add_(1)}
for body in BODIES.values():
    timed(body, 3)
print("ready", flush=True)
for line in sys.stdin:
    word, count, *how = line.split()
    with torch.cuda.nvtx.range(word):
        answer = (profiled if how else timed)(BODIES[word], int(count))
    print(json.dumps(answer), flush=True)
print("done 0")
