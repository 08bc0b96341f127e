"""For each line, replaces its child by another with the same pid, which calls `job` without end."""

import ctypes
import os
import signal
import struct
import sys
import time


def job():
    time.sleep(0.01)


def fork_as(pid):
    wanted = ctypes.c_int(pid)
    arguments = struct.pack("10Q", 0, 0, 0, 0, signal.SIGCHLD, 0, 0, 0, ctypes.addressof(wanted), 1)
    return ctypes.PyDLL(None).syscall(435, arguments, ctypes.c_long(len(arguments)))  # clone3


def end(pid):
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


if sys.argv[1:]:
    while os.getppid() == int(sys.argv[1]):
        job()
    sys.exit()
print("ready", flush=True)
child = 0
for _ in sys.stdin:
    if child:
        end(child)
    if not (child := fork_as(child) if child else os.fork()):
        os.execv(sys.executable, [sys.executable, __file__, str(os.getppid())])
    print(child, time.monotonic_ns(), flush=True)
