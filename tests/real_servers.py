"""Runs Debian's own Redis, PostgreSQL and nginx, each on a free port of the loopback interface."""

import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from support import wait_until

# PostgreSQL refuses to run as root.
AS_NOBODY = {"user": "nobody", "cwd": "/"}
NGINX_SETTINGS = """
daemon off; pid {folder}/nginx.pid; worker_processes 2; events {{}}
http {{
    access_log off;
    server {{
        listen 127.0.0.1:{port};
        location / {{ return 200 fine; }}
        {more}
    }}
}}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return unused.getsockname()[1]


class RealServer:
    def __init__(self, port, command, **options):
        self.port = port
        self.process = subprocess.Popen(list(map(str, command)), **options)
        self.pid = self.process.pid

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def is_up(self):
        with suppress(ConnectionRefusedError), self.connect():
            return True
        return False

    @contextmanager
    def running(self):
        with self.process:
            try:
                wait_until(self.is_up)
                yield self
            finally:
                self.process.terminate()


class PostgreSQL(RealServer):
    """Runs an empty database."""

    def __init__(self, programs, folder):
        self._programs, port = programs, free_port()
        initdb = [programs / "initdb", "--no-sync", "--no-locale", "-A", "trust", "-U", "test"]
        subprocess.run([*initdb, folder], check=True, capture_output=True, **AS_NOBODY)
        options = ["-D", folder, "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        super().__init__(port, [programs / "postgres", *options], **AS_NOBODY)

    def run(self, *queries):
        """Sends the queries over one new connection, and says whether they succeeded."""
        psql = [
            self._programs / "psql",
            "-X",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-U",
            "test",
        ]
        psql += ["postgres", *(word for query in queries for word in ("-c", query))]
        return subprocess.run(psql, capture_output=True).returncode == 0

    def is_up(self):
        return self.run("SELECT 1")


@contextmanager
def postgresql(lacking, public_folder):
    if not (found := sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))):
        lacking("needs Debian's postgresql")
    with tempfile.TemporaryDirectory(dir=public_folder) as folder:
        shutil.chown(folder, "nobody")
        with PostgreSQL(found[-1].parent, folder).running() as server:
            yield server


def redis(lacking, folder):
    # The server is the same program under another name, and its package would start a service.
    if not (program := shutil.which("redis-check-rdb")):
        lacking("needs Debian's redis-tools")
    shutil.copy(program, folder / "redis-server")
    options = ["--bind", "127.0.0.1", "--port", port := free_port(), "--save", ""]
    command = [folder / "redis-server", *options, "--enable-debug-command", "local"]
    return RealServer(port, command, cwd=folder, stdout=subprocess.DEVNULL).running()


def nginx(lacking, folder, more=""):
    if not (program := shutil.which("nginx", path="/usr/sbin:/usr/bin")):
        lacking("needs nginx")
    settings, port = folder / "nginx.conf", free_port()
    settings.write_text(NGINX_SETTINGS.format(folder=folder, port=port, more=more))
    return RealServer(port, [program, "-e", "stderr", "-c", settings]).running()
