"""Serves FastAPI under uvicorn, with a thread that takes requests from a queue in batches.

It answers each line with its port, and at the end prints how long each request was in the queue.
"""

import asyncio
import json
import queue
import socket
import sys
import threading
import time

import uvicorn
from fastapi import FastAPI

LARGEST_BATCH = 4
app, waiting = FastAPI(), queue.Queue()
queued_ns, waits_ns, batch_sizes = {}, [], []


async def submit(text, future):
    queued_ns[text] = time.monotonic_ns()
    waiting.put((text, future))
    return await future


def run_batch(texts, futures):
    now_ns = time.monotonic_ns()
    waits_ns.extend(now_ns - queued_ns[text] for text in texts)
    batch_sizes.append(len(texts))
    time.sleep(0.02)  # This is the model's work.
    for text, future in zip(texts, futures, strict=True):
        future.get_loop().call_soon_threadsafe(future.set_result, len(text))


def run_batches():
    while True:
        items = [waiting.get()]
        while len(items) < LARGEST_BATCH and not waiting.empty():
            items.append(waiting.get())
        run_batch([text for text, _ in items], [future for _, future in items])


@app.get("/classify")
async def classify(text: str):
    return await submit(text, asyncio.get_running_loop().create_future())


@app.get("/health")
def health():
    return "ok"


listener = socket.create_server(("127.0.0.1", 0))
server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off"))
threading.Thread(target=run_batches, daemon=True).start()
serving = threading.Thread(target=server.run, args=[[listener]])
serving.start()
print("ready", flush=True)
for _ in sys.stdin:
    print(listener.getsockname()[1], flush=True)
server.should_exit = True
serving.join()
print(json.dumps({"waits_ns": waits_ns, "batch_sizes": batch_sizes}), flush=True)
