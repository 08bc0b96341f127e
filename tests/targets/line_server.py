"""Answers lines, with a thread for each connection: line_server.py DESCRIPTOR [CERTIFICATE].

The descriptor is a listening socket. A line's first word names a function below, which answers it.
Any other line gets `ok`.
"""

import os
import socket
import ssl
import sys
import threading
import time
from contextlib import suppress

HTTP_HEAD = b"HTTP/1.1 200 OK\r\n"


def wait_for_release():
    print("holding", flush=True)
    sys.stdin.buffer.raw.read(1)


def hold(connection):
    wait_for_release()
    connection.sendall(b"ok\n")


def parts(connection):
    connection.sendall(b"o")
    wait_for_release()
    connection.sendall(b"k\n")


def relay(connection, port):
    with socket.create_connection(("127.0.0.1", int(port))) as other:
        other.sendall(b"ping\n")
        other.recv(10)
    connection.sendall(b"ok\n")


def silent(connection):
    pass


def duplicate(connection):
    os.close(os.dup(connection.fileno()))
    connection.sendall(b"ok\n")


def resume(connection, head=b"o"):
    """Looks whether the client has left, as Go's servers do, and goes on after a long silence."""
    connection.sendall(head)
    connection.setblocking(False)
    with suppress(BlockingIOError, ssl.SSLWantReadError):
        connection.recv(1)
    connection.setblocking(True)
    time.sleep(1.2)
    connection.sendall(b"the rest is ok\n")


def stream(connection):
    for _ in range(3):
        connection.sendall(b"o")
        time.sleep(0.02)
    time.sleep(2)
    connection.sendall(b"k\n")
    wait_for_release()


def upgrade(connection):
    connection.sendall(b"HTTP/1.1 101 Switching Protocols\r\n")
    hold(connection)


ANSWERS = {
    each.__name__.encode(): each
    for each in (hold, parts, relay, silent, duplicate, resume, stream, upgrade)
}
ANSWERS[b"GET"] = lambda connection: resume(connection, HTTP_HEAD)
ANSWERS[b"POST"] = lambda connection: connection.sendall(HTTP_HEAD + b"ok\n")


def serve(connection):
    if context:
        connection = context.wrap_socket(connection, server_side=True)
    with connection, connection.makefile("rb") as lines:
        for line in lines:
            word, *rest = line.split()
            if word in ANSWERS:
                ANSWERS[word](connection, *rest)
            else:
                connection.sendall(b"ok\n")
        # This sends TLS's goodbye.
        with suppress(OSError, AttributeError):
            connection.unwrap()


listener, context = socket.socket(fileno=int(sys.argv[1])), None
if sys.argv[2:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[2])
while True:
    threading.Thread(target=serve, args=listener.accept()[:1], daemon=True).start()
