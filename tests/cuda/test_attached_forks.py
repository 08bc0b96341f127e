"""CUDA in the forks of an attached process. No GPU is involved."""

import os
import sys

import pytest

from support import counts, wait_until

pytestmark = pytest.mark.privileged

LOADS_IN_FORK = """
import ctypes, os
print('ready', flush=True); input()
if os.fork(): os.wait(); raise SystemExit
runtime = ctypes.CDLL('libcudart.so.13')
while True: print(runtime.cudaMemset(0, 0, 1), flush=True); input()
"""
LOADS_IN_PARENT = """
import ctypes, os
runtime = ctypes.CDLL('libcudart.so.13'); runtime.cudaMemset(0, 0, 1)
print('ready', flush=True); input()
ended, alive = os.pipe()
if not os.fork(): os.close(alive); print('forked', flush=True); os.read(ended, 1); os._exit(0)
input(); print(runtime.cudaMemset(0, 0, 1), flush=True); input()
"""


@pytest.fixture
def python_with(cuda, start):
    environment = os.environ | {"LD_LIBRARY_PATH": str(cuda.folder)}
    return lambda code: start(sys.executable, "-c", code, env=environment)


def test_a_fork_that_loads_the_driver_gets_cupti(python_with, recording):
    target = python_with(LOADS_IN_FORK)
    tracer = recording(target, "-e", "cuda:memset", "--children", "--samples", "1")
    wait_until(lambda: target.step() and tracer.process.poll() is not None)
    assert counts(tracer.wait().result()) == {"Memset": (1, 0, 0)}


def test_a_fork_that_uses_no_cuda_is_not_missed(python_with, recording, capture):
    target = python_with(LOADS_IN_PARENT)
    tracer = recording(target, "-e", "cuda:memset", "--children")
    assert target.step() == "forked"
    wait_until(lambda: capture.read_text().count('"kind":"process"') == 2)
    assert target.step() == "0"
    result = tracer.stop().result()
    assert (counts(result), result["capture"]["complete"]) == ({"Memset": (1, 0, 0)}, True)
