import json
import os

import pytest

from support import TARGETS

# One of each kind of hook. `just test-pythons` names them all.
VERSIONS = os.environ.get("XPROBE_PYTHONS", "3.9 3.13").split()
APP = TARGETS / "python_app.py"


@pytest.fixture(params=VERSIONS)
def python(request, find_python):
    return find_python(request.param)


@pytest.fixture
def has_monitoring(request, python):
    return int(request.node.callspec.params["python"].split(".")[1]) >= 12


@pytest.fixture
def start_app(start):
    def started(*command, **options):
        app = start(*command, APP, **options)
        app.ask = lambda expression: json.loads(app.tell(expression))
        return app

    return started


@pytest.fixture
def app(python, start_app):
    return start_app(python)


@pytest.fixture
def during(recording):
    """Measures an app while it evaluates some lines."""

    def run(app, options, *lines):
        tracer = recording(app, *options)
        for line in lines:
            assert app.tell(line)
        return tracer.stop().result()

    return run
