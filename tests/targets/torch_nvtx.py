"""A training loop with NVTX ranges, some of them made before it is ready."""

import sys

import torch

model = torch.nn.Linear(64, 64)


def step():
    with torch.cuda.nvtx.range("step"):
        torch.cuda.nvtx.range_push("forward")
        loss = model(torch.ones(8, 64)).sum()
        torch.cuda.nvtx.range_pop()
        started = torch.cuda.nvtx.range_start("backward")
        loss.backward()
        torch.cuda.nvtx.range_end(started)
    torch.cuda.nvtx.mark("stepped")


step()
print("ready", flush=True)
sys.stdin.readline()
for _ in range(1237):
    step()
print("done", 0)
