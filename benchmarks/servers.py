"""Starts Debian's Redis and PostgreSQL on free ports of the loopback interface, under load."""

import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
# PostgreSQL refuses to run as root.
AS_NOBODY = {"user": "nobody", "cwd": "/"}


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **QUIET, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return str(unused.getsockname()[1])


def until_it_succeeds(command):
    deadline = time.monotonic() + 60
    while subprocess.run(command, **QUIET).returncode:
        assert time.monotonic() < deadline, command
        time.sleep(0.1)


@contextmanager
def started_redis(folder):
    """Yields an idle server and its port."""
    # Debian's redis-tools has the server, which acts by the name that it is started with.
    if not (program := folder / "redis-server").exists():
        program.symlink_to(shutil.which("redis-check-rdb"))
    port = free_port()
    with running([program, "--bind", "127.0.0.1", "--port", port, "--save", ""]) as server:
        until_it_succeeds(["redis-cli", "-p", port, "ping"])
        yield server, port


@contextmanager
def busy_redis(folder):
    with started_redis(folder) as (server, port):
        tests = "set,get,incr,sadd,zadd,hset,mset"
        load = ["redis-benchmark", "-p", port, "-l", "-P", "16", "-r", "10000", "-t", tests]
        with running(load):
            yield server


@contextmanager
def busy_postgresql():
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/postgres")).parent
    with tempfile.TemporaryDirectory() as data:
        shutil.chown(data, "nobody")
        initdb = [
            programs / "initdb",
            "--no-sync",
            "--no-locale",
            "-A",
            "trust",
            "-U",
            "test",
            data,
        ]
        subprocess.run(initdb, check=True, **QUIET, **AS_NOBODY)
        address = ["-h", "127.0.0.1", "-p", free_port()]
        command = [programs / "postgres", "-D", data, *address, "-k", "", "-F"]
        with running(command, **AS_NOBODY) as server:
            client = [programs / "pgbench", *address, "-U", "test", "postgres"]
            until_it_succeeds([*client, "--initialize"])
            with running([*client, "--client=2", "--time=600"]):
                yield server
