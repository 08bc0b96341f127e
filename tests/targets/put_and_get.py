"""For each line "FUNCTION JOB TIMES", calls that function so often, and answers."""

import sys


def put(job):
    pass


def get(job):
    pass


print("ready", flush=True)
for line in sys.stdin:
    name, job, times = line.split()
    for _ in range(int(times)):
        globals()[name](int(job))
    print("ok", flush=True)
