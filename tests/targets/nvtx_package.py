"""Uses NVIDIA's nvtx package before it is ready, and again after."""

import sys

import nvtx


@nvtx.annotate("decorated early")
def early():
    pass


def work():
    early()
    with nvtx.annotate("step", domain="app", category="compute", color="red", payload=7):
        nvtx.push_range("inner")
        nvtx.pop_range()
    nvtx.end_range(nvtx.start_range("started"))
    nvtx.mark("marked")


work()
names = set(globals())
print("ready", flush=True)
sys.stdin.readline()
for _ in range(37):
    work()
print("done", len(set(globals()) - names - {"names", "_"}))
