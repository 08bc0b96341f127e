"""Injects from a fork that can be killed at any step, for the tests and the stress run."""

import importlib
import os
import signal
import traceback
from contextlib import suppress
from pathlib import Path

from xprobe.agent.injection import inject, tracee
from xprobe.errors import XprobeError
from xprobe.target.process.process import Process

from support import wait_until

# Injection imports this late. Importing it here saves doing so in each fork.
importlib.import_module("xprobe.target.code.ifunc")

DONE, REFUSED, KILLED = "done", "refused", "killed"
# targets/busy.c can run or block in each of these ways.
RUNNING_WAYS = ["malloc", "dlopen", "vectors", "signals", "memcpy", "fork", "threads"]
BLOCKING_WAYS = ["read", "pause", "poll", "epoll", "sleep"]


def at_work(target, way):
    """Waits until a blocking targets/busy.c is in its call. It would miss an earlier signal."""
    call = Path(f"/proc/{target.pid}/syscall")
    if way in BLOCKING_WAYS:
        wait_until(lambda: len(call.read_text().split()) == 9)
    return target


def kill_self_after(steps, from_first_write):
    """Makes this process kill itself after that many ptrace requests and writes.

    With `from_first_write`, counting starts at the first write, which follows the last check.
    """
    left, is_counting = steps, not from_first_write

    def counted(function, is_write):
        def call(*arguments):
            nonlocal left, is_counting
            result = function(*arguments)
            if is_write:
                is_counting = True
            if is_counting:
                left -= 1
            if left == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return call

    tracee.syscall = counted(tracee.syscall, is_write=False)
    os.pwrite = counted(os.pwrite, is_write=True)


def in_fork(body):
    """Runs `body` in a fork, and returns the fork's pid for `outcome_of`."""
    if child := os.fork():
        return child
    status = 1
    try:
        with suppress(XprobeError):
            status = body() or 0
    except BaseException:
        traceback.print_exc()
        status = 99
    os._exit(status)


def outcome_of(child):
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return {0: DONE, 1: REFUSED, -signal.SIGKILL: KILLED}[status]


def inject_in_fork(pid, steps=None, from_first_write=True):
    def body():
        if steps:
            kill_self_after(steps, from_first_write)
        inject(Process(pid))

    return outcome_of(in_fork(body))
