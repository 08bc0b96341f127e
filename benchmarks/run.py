"""Runs the named benchmarks, or all. docs/performance.md gives the method and the figures."""

import platform
import sys
import tempfile
from pathlib import Path

import aggregating
import by_operator
import critical_path
import goroutines
import live_view
import long_chains
import python_frames
import python_tasks
import request_cost
import spikes
import step_breakdown
import torch_operators
import torch_steps

import agent_cost
import cupti_rate
import debug_info
import explaining
import many_threads
import python_cost
import reading
import root_causes
import sampling
import scaling
import starting
import tracing

MODULES = (
    by_operator,
    critical_path,
    goroutines,
    live_view,
    many_threads,
    *(tracing, agent_cost, python_cost, explaining, cupti_rate, aggregating, sampling),
    python_tasks,
    request_cost,
    step_breakdown,
    torch_operators,
    torch_steps,
    *(long_chains, reading, scaling, spikes, starting, debug_info, root_causes, python_frames),
)
BENCHMARKS = {each.__name__: each for module in MODULES for each in module.BENCHMARKS}

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"No such benchmark: {', '.join(unknown)}. Choose from {', '.join(BENCHMARKS)}.")
print(f"Linux {platform.release()} on {platform.machine()}, Python {platform.python_version()}")
for name in sys.argv[1:] or BENCHMARKS:
    print(f"{name}: {BENCHMARKS[name].__doc__}", flush=True)
    with tempfile.TemporaryDirectory(prefix="xprobe-benchmark-") as folder:
        BENCHMARKS[name](Path(folder))
