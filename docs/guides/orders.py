"""The benchmark of the guide to a CI gate. With `--changed`, it has a regression."""

import sys
import time


def query_database():
    time.sleep(0.002)  # This stands for a round trip.


def load_customer():
    query_database()


def place_order(lines):
    query_database()
    if "--changed" in sys.argv:
        for _ in range(lines):
            load_customer()


for _ in range(200):
    place_order(lines=4)
