"""The wheel and the repository, installed away from the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import by_name

pytestmark = [pytest.mark.release, pytest.mark.privileged, pytest.mark.timeout(900)]

CHECKOUT = Path(__file__).parents[2]
# As sudo leaves it: the environment's programs are not on the path.
BARE = {"PATH": "/usr/sbin:/usr/bin"}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs(source, tmp_path):
    (wheel,) = CHECKOUT.glob("dist/xprobe-*.whl")
    subprocess.run([sys.executable, "-m", "venv", tmp_path], check=True)
    what = wheel if source == "wheel" else f"git+{CHECKOUT.as_uri()}"
    subprocess.run([tmp_path / "bin/pip", "install", "--quiet", what], check=True, cwd="/")
    for variables, kind in (({}, "function"), ({"XPROBE_BCC_PATH": "/nowhere"}, "nvtx")):
        demo = [tmp_path / "bin/xprobe", "demo", "--json"]
        result = json.loads(subprocess.check_output(demo, env=BARE | variables, cwd="/"))
        assert by_name(result)["handle_request"]["kind"] == kind
