"""The toy server of the pages on values and keys. Three threads serve 300 requests from a queue."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

PATHS = ["/item", "/search", "/item", "/cart", "/item"]
WORDS = ["lamp", "desk", "chair", "shelf", "rug", "sofa", "*"]


@dataclass
class Request:
    id: int
    path: str
    params: dict


def handle(request):
    """Serves one request, and returns its status. A search for everything is slow."""
    if request.path != "/search":
        time.sleep(0.001)
        return 200 if request.id % 50 else 404
    time.sleep(0.06 if request.params["q"] == "*" else 0.004)
    return 200


def accept(request):
    workers.submit(handle, request)


with ThreadPoolExecutor(3) as workers:
    for number in range(300):
        accept(Request(number, PATHS[number % 5], {"q": WORDS[number % 7]}))
        time.sleep(0.002)
