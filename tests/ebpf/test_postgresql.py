"""Records the queries of Debian's own PostgreSQL, by its USDT probes."""

import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import wait_until

pytestmark = pytest.mark.privileged
# PostgreSQL refuses to run as root.
AS_NOBODY = {"user": "nobody", "cwd": "/"}


class Server:
    """Runs an empty database on a free port of the loopback interface."""

    def __init__(self, programs, folder):
        self._programs = programs
        initdb = [programs / "initdb", "--no-sync", "--no-locale", "-A", "trust", "-U", "test"]
        subprocess.run([*initdb, folder], check=True, capture_output=True, **AS_NOBODY)
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self._port = str(unused.getsockname()[1])
        options = ["-D", folder, "-h", "127.0.0.1", "-p", self._port, "-k", "", "-F"]
        self.process = subprocess.Popen([programs / "postgres", *options], **AS_NOBODY)

    def run(self, *queries):
        """Sends the queries over one new connection, and says whether they succeeded."""
        psql = [self._programs / "psql", "-X", "-h", "127.0.0.1", "-p", self._port, "-U", "test"]
        psql += ["postgres", *(word for query in queries for word in ("-c", query))]
        return subprocess.run(psql, capture_output=True).returncode == 0


@pytest.fixture
def server(lacking, public_folder):
    if not (found := sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))):
        lacking("needs Debian's postgresql")
    with tempfile.TemporaryDirectory(dir=public_folder) as folder:
        shutil.chown(folder, "nobody")
        server = Server(found[-1].parent, folder)
        with server.process:
            try:
                wait_until(lambda: server.run("SELECT 1"))
                yield server
            finally:
                server.process.terminate()


def test_the_slowest_query_is_shown_with_its_text(server, background):
    probe = "usdt:postgres:postgresql:query__"
    options = ["--from", f"{probe}start", "--to", f"{probe}done", "--value", "query=str(arg0)"]
    tracer = background("measure", "--json", "--pid", server.process.pid, "--children", *options)
    quick = [f"SELECT {number}" for number in range(23)]
    slow = "SELECT pg_sleep(1), 'naïve \"quoted\"'"
    assert server.run(*quick[:11], slow)
    assert server.run(*quick[11:])
    (measurement,) = tracer.stop().result()["measurements"]
    assert measurement["count"] == 24
    assert measurement["slowest"][0]["values"] == {"query": slow}
    assert measurement["slowest"][0]["latency_ns"] >= 10**9
