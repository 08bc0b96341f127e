"""Answers lines, with a thread for each connection: line_server.py DESCRIPTOR.

The descriptor is a listening socket. `hold` prints `holding`, and then waits to be sent a line.
`parts` does that between two writes. `silent` gets no reply, and `relay PORT` asks another server.
"""

import socket
import sys
import threading


def hold():
    print("holding", flush=True)
    sys.stdin.buffer.raw.read(1)


def serve(connection):
    with connection, connection.makefile("rb") as lines:
        for line in lines:
            word, *rest = line.split()
            if word == b"parts":
                connection.sendall(b"o")
            if word in (b"hold", b"parts"):
                hold()
            if word == b"relay":
                with socket.create_connection(("127.0.0.1", int(rest[0]))) as other:
                    other.sendall(b"ping\n")
                    other.recv(10)
            if word != b"silent":
                connection.sendall(b"k\n" if word == b"parts" else b"ok\n")


listener = socket.socket(fileno=int(sys.argv[1]))
while True:
    threading.Thread(target=serve, args=listener.accept()[:1], daemon=True).start()
