"""The toy server of the tutorial. One request in 20 waits for a slow price list."""

import json
import os
import time

ORDER = json.dumps([{"item": item, "amount": 2} for item in range(2000)])
PRICES = {}


def parse_order(text):
    return json.loads(text)


def load_prices():
    time.sleep(0.03)  # This stands for a call to a slow service.
    PRICES.update(dict.fromkeys(range(2000), 5))


def handle_request(number):
    order = parse_order(ORDER)
    if number % 20 == 0:
        load_prices()
    return sum([PRICES[line["item"]] * line["amount"] for line in order])


print("pid", os.getpid(), flush=True)
for number in range(1_000_000):
    handle_request(number)
    time.sleep(0.005)
