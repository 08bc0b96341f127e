"""Two processes take orders, and each serves them on another thread."""

import os
import queue
import sys
import threading

ROUTES = ["/cart", "/pay", "x" * 2000]
orders = queue.SimpleQueue()


def take(order, route):
    orders.put(order)


def serve(order):
    return 500 if order % 10 == 7 else 200


def work():
    server = threading.Thread(target=lambda: [serve(orders.get()) for _ in range(137)])
    server.start()
    for order in range(137):
        take(order, ROUTES[order % 3])
    server.join()


print("ready", flush=True)
sys.stdin.readline()
if child := os.fork():
    work()
    os.waitpid(child, 0)
    print("done 0")
else:
    work()
