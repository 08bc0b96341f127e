"""What `http:request` and `net:request` cost a server, and the servers beside it."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, nullcontext
from statistics import median

from servers import running, started_redis

from explaining import TARGETS
from harness import PLACEMENTS, bpftrace, cpu_ns, placed, report, verdict, xprobe

ROUNDS = 11
WEB_SERVERS = "gunicorn:sync", "gunicorn:gthread", "uvicorn:httptools:uvloop", "aiohttp"


def median_request_ns(address, keeps_alive):
    times, peer = [], None
    for _ in range(600):
        began_ns = time.monotonic_ns()
        peer = peer or socket.create_connection(address)
        peer.sendall(b"GET /spin HTTP/1.1\r\nHost: localhost\r\n\r\n")
        while not peer.recv(4096).endswith(b"k"):
            pass
        times.append(time.monotonic_ns() - began_ns)
        if not keeps_alive or len(times) == 600:
            peer.close()
            peer = None
    return median(times)


def worker_of(pid):
    with open(f"/proc/{pid}/task/{pid}/children") as children:
        return int(children.read() or pid)


def http_request_cost(folder):
    """The median request of 1 ms as its client times it, over that with no recording."""
    for name in WEB_SERVERS:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            command = [sys.executable, TARGETS / "web_apps.py", name, str(listener.fileno())]
            with running(command, pass_fds=[listener.fileno()]) as server:
                request = listener.getsockname(), name != "gunicorn:sync"
                median_request_ns(*request)
                for placement in PLACEMENTS:
                    ratios = []
                    for _ in range(ROUNDS):
                        with placed(placement, worker_of(server.pid)):
                            plain_ns = median_request_ns(*request)
                        with (
                            xprobe(server.pid, "http:request", folder / "capture.jsonl"),
                            placed(placement, worker_of(server.pid)),
                        ):
                            ratios.append(median_request_ns(*request) / plain_ns)
                    ratio = median(ratios)
                    report(f"{name}, {placement}", f"{ratio:.3f}x", verdict(ratio, 1.03))


def cpu_ns_a_request(server, port, requests=30_000):
    """Returns the time of a server and its client, on one CPU. Packets arrive in the sender."""
    cpu = min(os.sched_getaffinity(0))
    os.sched_setaffinity(server.pid, {cpu})
    load = ["redis-benchmark", "-p", port, "-c", "1", "-t", "get", "-n", str(requests)]
    before_ns = cpu_ns(server.pid)
    with subprocess.Popen(["taskset", "-c", str(cpu), *load], stdout=subprocess.DEVNULL) as client:
        os.waitid(os.P_PID, client.pid, os.WEXITED | os.WNOWAIT)
        return (cpu_ns(client.pid) + cpu_ns(server.pid) - before_ns) / requests


def net_request_cost(folder):
    """The CPU time that a GET adds in Redis and its client, and in another pair on the host."""

    def syscalls(edge):
        return ",".join(f"tracepoint:syscalls:sys_{edge}_{name}" for name in ("read", "write"))

    with ExitStack() as stack:
        traced, other = (stack.enter_context(started_redis(folder)) for _ in range(2))
        pid, rounds = traced[0].pid, []
        for _ in range(ROUNDS):
            tracers = (
                nullcontext(),
                xprobe(pid, "net:request", folder / "capture.jsonl"),
                bpftrace(pid, syscalls("enter"), syscalls("exit")),
            )
            rounds.append([])
            for tracer in tracers:
                with tracer:
                    rounds[-1].append((cpu_ns_a_request(*traced), cpu_ns_a_request(*other)))
    for index, who in enumerate(("The traced server", "Another server")):
        plain, ours, theirs = (
            median(each[index] for each in side) for side in zip(*rounds, strict=True)
        )
        report(f"{who}: with no tracer", f"{plain / 1000:.2f} µs")
        report(f"{who}: added by bpftrace", f"{(theirs - plain) / 1000:.2f} µs")
        ratio = (ours - plain) / (theirs - plain)
        report(f"{who}: added by xprobe", f"{(ours - plain) / 1000:.2f} µs", verdict(ratio, 1))


BENCHMARKS = http_request_cost, net_request_cost
