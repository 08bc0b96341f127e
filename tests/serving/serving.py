"""Starts the servers of targets/ on sockets that the test has opened, and talks to them."""

import os
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPResponse

from support import TARGETS, Target, events


class Server(Target):
    """Runs a server in a process group of its own. `command` gets the listener's descriptor."""

    def __init__(self, command, path=None, certificate=None, backlog=128, **options):
        family = socket.AF_UNIX if path else socket.AF_INET
        address = str(path) if path else ("127.0.0.1", 0)
        with socket.create_server(address, family=family, backlog=backlog) as listener:
            self.family, self.address = family, listener.getsockname()
            self._certificate = certificate
            words = [*command, listener.fileno(), *filter(None, [certificate])]
            super().__init__(*words, pass_fds=[listener.fileno()], process_group=0, **options)

    def connect(self):
        connection = socket.socket(self.family)
        connection.settimeout(60)
        connection.connect(self.address)
        if not self._certificate:
            return connection
        context = ssl.create_default_context(cafile=self._certificate)
        return context.wrap_socket(connection, server_hostname="localhost")

    def ask(self, target, method="GET"):
        """Sends a request on a new connection, and returns that connection."""
        connection = self.connect()
        connection.sendall(f"{method} {target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        return connection

    def fetch(self, target, method="GET"):
        return status_from(self.ask(target, method))

    def fetch_many(self, target, count):
        """Sends requests one after another, on one connection if the server keeps it open."""
        with closing(HTTPConnection("localhost")) as client:
            client.connect = lambda: setattr(client, "sock", self.connect())
            for _ in range(count):
                client.request("GET", target)
                assert client.getresponse().read() == b"ok"

    def release(self):
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.process.communicate()


def web_command(server, python=sys.executable):
    return [python, TARGETS / "web_apps.py", server]


def status_from(connection):
    with connection, closing(HTTPResponse(connection)) as response:
        response.begin()
        response.read()
        return response.status


def exchange(connection, request, ending=b"k\n", count=1):
    connection.sendall(request)
    reply = b""
    while reply.count(ending) < count:
        reply += connection.recv(1 << 16)
    return reply


def unread_bytes(port):
    """Returns how many bytes wait in the connections that were accepted on a port."""
    with open("/proc/net/tcp") as table:
        rows = [line.split() for line in table][1:]
    return sum(int(row[4].split(":")[1], 16) for row in rows if row[1].endswith(f":{port:04X}"))


def make_certificate(folder):
    path = folder / "localhost.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-nodes", "-subj", "/CN=localhost", "-keyout", path, "-out", path]
    subprocess.run(command, check=True, capture_output=True)
    return path


def requests_in(capture, kind):
    """Returns each whole request, in the order of arrival, with its attributes and its values."""
    begins = {
        (one["pid"], one["span_id"]): one for one in events(capture, kind=kind, phase="begin")
    }
    found = []
    for end in events(capture, kind=kind, phase="end"):
        if begin := begins.get((end["pid"], end["span_id"])):
            values = begin["attrs"].get("values", {}) | end["attrs"].get("values", {})
            times = {"begin_ns": begin["ts_ns"], "end_ns": end["ts_ns"], "name": begin["name"]}
            found.append(begin["attrs"] | values | times)
    return sorted(found, key=lambda request: request["begin_ns"])
