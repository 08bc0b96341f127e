"""A threaded or an asyncio web server on loopback, which times its own handler."""

import asyncio
import json
import random
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

latencies = []
chance = random.Random(7)


def render():
    rows = 300 * (10 if chance.random() < 0.03 else 1)
    return json.dumps([{"row": each, "text": str(each) * 3} for each in range(rows)]).encode()


def handle_request():
    time.sleep(0.001)
    return render()


async def handle_request_async():
    await asyncio.sleep(0.001)
    return render()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        began = time.monotonic_ns()
        body = handle_request()
        latencies.append(time.monotonic_ns() - began)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


async def connected(reader, writer):
    await reader.readuntil(b"\r\n\r\n")
    began = time.monotonic_ns()
    body = await handle_request_async()
    latencies.append(time.monotonic_ns() - began)
    writer.write(b"HTTP/1.0 200 OK\r\n\r\n" + body)
    writer.close()


async def serve():
    server = await asyncio.start_server(connected, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if sys.argv[1] == "asyncio":
    threading.Thread(target=asyncio.run, args=[serve()], daemon=True).start()
else:
    threaded = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=threaded.serve_forever, daemon=True).start()
    print(threaded.server_port, flush=True)
sys.stdin.read()
print(json.dumps(latencies))
