import sys
from contextlib import ExitStack, closing

import pytest
from serving import Server, web_command

from support import TARGETS


@pytest.fixture
def serve():
    """Gives a function that starts a `Server`, which is killed however the test ends."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            closing(Server(*arguments, **options))
        )


@pytest.fixture
def web_server(serve):
    """Gives a function that starts web_apps.py, and returns it once it has answered."""

    def started(name, python=sys.executable, **options):
        server = serve(web_command(name, python), **options)
        assert server.fetch("/") == 200
        return server

    return started


@pytest.fixture
def line_server(serve):
    """Gives a function that starts line_server.py, and returns it once it has answered."""

    def started(**options):
        server = serve([sys.executable, TARGETS / "line_server.py"], **options)
        with server.connect() as connection:
            connection.sendall(b"ping\n")
            assert connection.recv(10) == b"ok\n"
        return server

    return started
