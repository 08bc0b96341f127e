"""Serves one small application in several ways: web_apps.py SERVER DESCRIPTOR [CERTIFICATE].

The descriptor is a listening socket. /hold prints `holding`, and then blocks its thread until it is
sent a line. /afterwards prints a time from after its response. /reload says so, and sleeps.
/spin keeps a CPU busy, so that its request takes about 1 ms.
"""

import asyncio
import socket
import ssl
import sys
import time

server, descriptor, *certificate = sys.argv[1:]


def hold():
    print("holding", flush=True)
    sys.stdin.buffer.raw.read(1)


def print_time():
    print(time.monotonic_ns(), flush=True)


def reload_settings():
    print("reloading", flush=True)
    time.sleep(0.15)


def handle(path):
    """Does what every kind of application does alike, and returns the status."""
    if path == "/hold":
        hold()
    elif path == "/reload":
        reload_settings()
    elif path == "/spin":
        until = time.perf_counter() + 0.0008
        while time.perf_counter() < until:
            pass
    elif path == "/fail":
        raise ValueError("planted")
    return 404 if path == "/missing" else 200


class Body(list):
    def close(self):
        print_time()


def wsgi(environ, start_response):
    path = environ["PATH_INFO"]
    start_response(f"{handle(path)} Fine", [("Content-Length", "2")])
    return (Body if path == "/afterwards" else list)([b"o", b"k"])


async def asgi(scope, receive, send):
    if scope["type"] != "http":
        return
    path, headers = scope["path"], [(b"content-length", b"2")]
    await send({"type": "http.response.start", "status": handle(path), "headers": headers})
    await send({"type": "http.response.body", "body": b"o", "more_body": True})
    if path == "/abort":
        raise ValueError("planted")
    await asyncio.sleep(0)
    await send({"type": "http.response.body", "body": b"k"})
    if path == "/afterwards":
        print_time()


def serve_gunicorn(worker):
    from gunicorn.app.base import BaseApplication

    class Application(BaseApplication):
        def load_config(self):
            settings = {
                "bind": f"fd://{descriptor}",
                "worker_class": worker,
                "loglevel": "critical",
            }
            settings |= {"certfile": next(iter(certificate), None), "control_socket_disable": True}
            for name in settings.keys() & self.cfg.settings.keys():
                self.cfg.set(name, settings[name])

        def load(self):
            return asgi if worker == "asgi" or "uvicorn" in worker else wsgi

    Application().run()


def serve_uvicorn(http, loop):
    import uvicorn

    options = {"ssl_certfile": certificate[0]} if certificate else {}
    config = uvicorn.Config(asgi, http=http, loop=loop, log_level="critical", **options)
    uvicorn.Server(config).run(sockets=[socket.socket(fileno=int(descriptor))])


def serve_aiohttp():
    import logging

    from aiohttp import web

    async def on_request(request):
        status = handle(request.path)
        if status == 404:
            raise web.HTTPNotFound(text="ok")
        return web.Response(text="ok")

    logging.disable()
    application, context = web.Application(), None
    application.router.add_route("*", "/{path:.*}", on_request)
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*certificate)
    listener = socket.socket(fileno=int(descriptor))
    web.run_app(application, sock=listener, print=None, ssl_context=context, shutdown_timeout=0)


name, *arguments = server.split(":")
globals()[f"serve_{name}"](*arguments)
