"""Times a counted batch of matrix products, some of which raise, between two lines of input."""

import json
import statistics
import sys
import time

import torch

torch.set_num_threads(1)
left, right, misshapen = torch.ones(384, 384), torch.ones(384, 384), torch.ones(5, 7)
for _ in range(20):
    torch.mm(left, right)
print("ready", flush=True)
sys.stdin.readline()

durations, errors = [], 0
for step in range(1237):
    try:
        start = time.monotonic_ns()
        product = torch.mm(left, misshapen if step % 10 == 3 else right)
        durations.append(time.monotonic_ns() - start)
    except RuntimeError:
        errors += 1
report = {"calls": len(durations), "errors": errors, "median_ns": statistics.median(durations)}
print(json.dumps(report), flush=True)
sys.stdin.readline()
print("done", int(torch.mm(left, right)[0, 0]))
