"""Injects into busy targets, kills xprobe at random, and looks for any harm.

`just stress [ROUNDS [SEED]]` runs it.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from xprobe.agent.detection import has_agent
from xprobe.cli import main
from xprobe.target.process.process import Process

import injecting
from support import TARGETS, Target

WAYS = [*injecting.RUNNING_WAYS, "read", "sleep", "poll"]
FATES = ["left alone", "killed at a step", "killed at a step", "killed at a time"]


def run_xprobe(pid, steps):
    if steps:
        injecting.kill_self_after(steps, from_first_write=random.random() < 0.7)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    sys.argv = [
        "xprobe",
        "trace",
        f"--pid={pid}",
        "-e",
        "nvtx:range",
        "--duration=20ms",
        "-o",
        os.devnull,
    ]
    try:
        main()
    except SystemExit as end:
        return end.code


def one_round(program, way, fate, typical_s):
    """Records one target, and returns how xprobe ended and the harm done, if any."""
    target = Target(program, way)
    assert target.read() == "ready"
    injecting.at_work(target, way)
    steps = random.randint(1, 16) if fate == "killed at a step" else None
    xprobe = injecting.in_fork(lambda: run_xprobe(target.pid, steps))
    if fate == "killed at a time":
        time.sleep(random.uniform(0, typical_s))
        os.kill(xprobe, signal.SIGKILL)
    outcome = injecting.outcome_of(xprobe)
    time.sleep(random.choice([0, 0.01, 0.1]))
    harm = None
    if target.process.poll() is None:
        injecting.at_work(target, way)
    if (
        target.process.poll() is None
        and outcome == injecting.DONE
        and not has_agent(Process(target.pid))
    ):
        harm = "no agent"
    target.process.terminate()
    try:
        output = target.process.communicate(timeout=20)[0]
        if (target.process.returncode, output.split()[-2:]) != (0, [b"done", b"0"]):
            harm = f"status {target.process.returncode}, output {output!r}"
    except subprocess.TimeoutExpired:
        harm = f"hung, as pid {target.pid}"
    return outcome, harm


def stress(rounds, seed):
    random.seed(seed)
    outcomes, harmed, typical_s = {way: Counter() for way in WAYS}, 0, 0.3
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "busy")
        subprocess.run(
            ["cc", "-O2", "-pthread", TARGETS / "busy.c", "-ldl", "-lm", "-o", program], check=True
        )
        for number in range(rounds):
            way, fate, began = WAYS[number % len(WAYS)], random.choice(FATES), time.monotonic()
            outcome, harm = one_round(program, way, fate, typical_s)
            if fate == "left alone" and way == "read":
                typical_s = time.monotonic() - began
            outcomes[way][outcome] += 1
            if harm:
                harmed += 1
                print(f"round {number}, {way}, {fate}: {harm}", flush=True)
    for way in WAYS:
        counts = sorted(outcomes[way].items())
        print(f"{way:8}", ", ".join(f"{count} {outcome}" for outcome, count in counts))
    print(f"{rounds} injections with seed {seed}: {harmed} harmed the target.")
    return harmed


if __name__ == "__main__":
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    seed = int(sys.argv[2]) if len(sys.argv) > 2 else random.randrange(10**6)
    sys.exit(1 if stress(rounds, seed) else 0)
