"""The toy server in the picture of `top`. It has two planted stalls, and runs until it is ended."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

prices = threading.Lock()


def download_prices():
    time.sleep(0.12)


def refresh_prices():
    while True:
        time.sleep(3.1)
        with prices:
            download_prices()


def price_of(items):
    with prices:
        return sum(items)


def layout(words):
    width = 0
    for word in range(words):
        width = (width + word) % 80
    return width


def render(words):
    page = ""
    for word in range(words // 8):
        page += f"<li>{word}</li>"
    return page, layout(words)


def scan_catalogue():
    time.sleep(0.06)


def handle(path, number):
    if path == "/cart":
        price_of([1, 2, 3])
    if path == "/search" and number % 150 == 0:
        scan_catalogue()
    render(random.randrange(3000, 5000) * (2 if path == "/search" else 1))


threading.Thread(target=refresh_prices, name="refresher", daemon=True).start()
with ThreadPoolExecutor(2, thread_name_prefix="worker") as workers:
    print("ready", flush=True)
    for number in itertools.count():
        (path,) = random.choices(["/item", "/search", "/cart"], [5, 3, 1])
        workers.submit(handle, path, number)
        time.sleep(0.007)
