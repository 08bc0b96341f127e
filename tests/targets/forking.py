"""`WAY N` has a new process call `workers.job` N times, and answers with that one's pid."""

import os
import sys


def work(count):
    import workers

    for _ in range(count):
        workers.job()
    print(os.getpid(), flush=True)


def in_fork(body, *arguments):
    if not (pid := os.fork()):
        body(*arguments)
        os._exit(0)
    return pid


def in_grandchild(count):
    os.waitpid(in_fork(work, count), 0)


def as_orphan(has_started, parent_lives, count):
    os.close(has_started[1])
    os.close(parent_lives[1])
    os.read(parent_lives[0], 1)
    work(count)


def leave_orphan(count):
    has_started, parent_lives = os.pipe(), os.pipe()
    in_fork(as_orphan, has_started, parent_lives, count)
    os.close(has_started[1])
    os.read(has_started[0], 1)
    sys.exit()


print("ready", flush=True)
for line in sys.stdin:
    way, count = line.split()
    if way == "daemon":
        leave_orphan(int(count))
    os.waitpid(in_fork(in_grandchild if way == "grandchild" else work, int(count)), 0)
