import json

import pytest

from python_versions import ARE_NAMED, VERSIONS
from support import TARGETS

APP = TARGETS / "python_app.py"

collect_ignore = [] if ARE_NAMED else ["test_other_versions.py"]


@pytest.fixture(params=VERSIONS)
def python(request, find_python):
    return find_python(request.param)


@pytest.fixture
def has_monitoring(request, python):
    """Says whether the Python under test has `sys.monitoring`."""
    return int(request.node.callspec.params["python"].split(".")[1]) >= 12


@pytest.fixture
def start_app(start):
    """Gives a function that starts python_app.py, whose `ask` returns an expression's value."""

    def started(*command, **options):
        app = start(*command, APP, **options)
        app.ask = lambda expression: json.loads(app.send(expression))
        return app

    return started


@pytest.fixture
def app(python, start_app):
    return start_app(python)


@pytest.fixture
def during(recording):
    """Gives a function that measures an app while the app evaluates some lines."""

    def run(app, options, *lines):
        tracer = recording(app, *options)
        for line in lines:
            assert app.send(line)
        return tracer.stop().result()

    return run
