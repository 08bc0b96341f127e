"""The WSGI application of the guide to a slow web request."""

import json
import time

ITEMS = [{"id": number, "price": number % 97} for number in range(300)]


def fetch_exchange_rates():
    time.sleep(0.2)  # This stands for a call to another service.
    return {"EUR": 0.9}


def quote():
    return fetch_exchange_rates()


def list_items():
    return ITEMS


def app(environ, start_response):
    view = quote if environ["PATH_INFO"] == "/quote" else list_items
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(view()).encode()]
