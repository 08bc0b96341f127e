"""Data-parallel training under torchrun, in which rank 1 loads its batches slowly."""

import time

import torch
import torch.distributed as distributed


def load_batch():
    time.sleep(0.03 if distributed.get_rank() == 1 else 0.005)
    return torch.randn(16, 64)


def train_step(model, optimiser):
    optimiser.zero_grad()
    model(load_batch()).square().mean().backward()
    optimiser.step()


distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(37):
    train_step(model, optimiser)
distributed.destroy_process_group()
