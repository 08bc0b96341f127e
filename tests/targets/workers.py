"""`start METHOD` makes two workers; `run N` has each call `job` N times, and `self N` this one."""

import multiprocessing
import sys
from multiprocessing.connection import wait


def job():
    pass


def serve(pipe):
    # A forked worker has the other end too, and would not see it close.
    while wait([pipe, multiprocessing.parent_process().sentinel], 60) == [pipe]:
        count = pipe.recv()
        for _ in range(count):
            job()
        pipe.send(count)


def start(method):
    context = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    worker = context.Process(target=serve, args=[theirs], daemon=True)
    worker.start()
    return worker, ours


def main():
    workers = []
    print("ready", flush=True)
    for line in sys.stdin:
        word, argument = line.split()
        if word == "start":
            workers += [start(argument), start(argument)]
        elif word == "self":
            for _ in range(int(argument)):
                job()
        else:
            for _, pipe in workers:
                pipe.send(int(argument))
                pipe.recv()
        print(*(worker.pid for worker, _ in workers[-2:]) if workers else [0], flush=True)
    print("done 0")


if __name__ == "__main__":
    # Under its own name, which is then the same in every worker.
    import workers

    workers.main()
