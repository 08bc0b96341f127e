"""For each line `FUNCTION SECONDS`: runs it that long, then prints rounds a second and when."""

import json
import sys
import time

DOCUMENT = {"rows": [{"id": each, "name": str(each)} for each in range(200)]}


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def repeat(seconds):
    began, rounds = time.monotonic_ns(), 0
    while (now := time.monotonic_ns()) < began + seconds * 1e9:
        fibonacci(15)
        json.loads(json.dumps(DOCUMENT))
        rounds += 1
    return rounds * 1e9 / (now - began), began, now


def even(seconds):
    return repeat(seconds)


def odd(seconds):
    return repeat(seconds)


for line in sys.stdin:
    function, seconds = line.split()
    print(*globals()[function](float(seconds)), flush=True)
