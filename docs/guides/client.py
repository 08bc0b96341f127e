"""Sends the guides' servers about 50 requests a second: client.py PORT.

One request in 50 is for /quote. The client ends once the server has gone.
"""

import itertools
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection


def fetch(path):
    connection = HTTPConnection("127.0.0.1", int(sys.argv[1]))
    connection.request("GET", path)
    connection.getresponse().read()
    connection.close()


with ThreadPoolExecutor(max_workers=32) as pool:
    last_answered = time.monotonic()
    for number in itertools.count(1):
        request = pool.submit(fetch, "/items?page=1" if number % 50 else "/quote")
        time.sleep(0.02)
        if not (request.done() and request.exception()):
            last_answered = time.monotonic()
        elif time.monotonic() - last_answered > 5:
            break
