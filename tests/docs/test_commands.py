"""The commands in the manual's `sh` blocks run, and their JSON fits its schema.

In those commands, pid 4242 is a Python server, 4243 a CUDA program, 4244 a training loop on the
stand-in for PyTorch, 4250 a native program, and 4260 a web server under load.
"""

import gzip
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import jsonschema
import pytest

from xprobe.cli.commands.schema import schemas

from captures import span, whole
from manual import PAGES, ROOT, runnable_commands, split_at_launched_command
from real_servers import RealServer, free_port
from stand_in.libtorch import build_libtorch
from support import TARGETS, Target, xprobe

SCHEMAS = schemas()
COMMANDS = list(dict.fromkeys(words for page in PAGES for words in runnable_commands(page)))
NSYS = """
CREATE TABLE StringIds (id, value);
INSERT INTO StringIds VALUES (1, 'cudaLaunchKernel'), (2, 'flash_fwd');
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (10, 15, 7 << 24 | 7, 5, 1);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, globalPid, correlationId, demangledName);
INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (20, 29, 7 << 24, 5, 2);
"""


def records(words):
    """Says whether a command records a process, as opposed to reading files."""
    is_live = "--pid" in words or "--" in words
    return words[0] == "demo" or (words[0] in ("trace", "measure", "explain") and is_live)


def examples():
    """Yields every command. Of the costly ones that record, each command's first is first-tier."""
    have_recorded = set()
    # `top` needs a terminal, on which tests/top runs it.
    for words in (words for words in COMMANDS if words[0] != "top"):
        marks = []
        if records(words):
            if words[0] in have_recorded:
                marks.append(pytest.mark.slow)
            have_recorded.add(words[0])
        yield pytest.param(words, marks=marks, id=" ".join(words)[:70])


@contextmanager
def web_server_under_load():
    guides, port = ROOT / "docs/guides", free_port()
    gunicorn = [sys.executable, "-m", "gunicorn", "--chdir", guides, "--log-level", "warning"]
    with (
        RealServer(port, [*gunicorn, "--bind", f"127.0.0.1:{port}", "web:app"]).running() as server,
        subprocess.Popen([sys.executable, guides / "client.py", str(port)]) as client,
    ):
        yield server.pid
        client.kill()


@pytest.fixture(scope="module")
def world(tmp_path_factory, build, cuda):
    """Yields a folder with the files that the examples name, and the pids of their targets."""
    folder = tmp_path_factory.mktemp("manual")
    for name in ("app", "docs", "run", "traces"):
        (folder / name).mkdir()
    for name in ("app/server.py", "app.py", "train.py"):
        shutil.copy(TARGETS / "manual_server.py", folder / name)
    (folder / "app/__init__.py").touch()
    shutil.copy(ROOT / "docs/store.py", folder / "docs")
    shutil.copy(build("manual_server.c", "-g"), folder / "server")
    version_1 = gzip.decompress((ROOT / "tests/compatibility/version-1.jsonl.gz").read_bytes())
    for name in ("capture.jsonl", "before.jsonl", "after.jsonl", "run/0.jsonl"):
        (folder / name).write_bytes(version_1)
    steps = [event for n in range(3) for event in span(100 * n, 9 + n, f"ProfilerStep#{n}")]
    (folder / "steps").write_bytes(whole([*steps, *span(1, 2, "aten::mm"), *span(0, 5, "forward")]))
    assert not xprobe("export", "steps", "--format=chrome", "-o", "trace.json", cwd=folder).status
    shutil.copy(folder / "trace.json", folder / "traces")
    with closing(sqlite3.connect(folder / "report.sqlite")) as database:
        database.executescript(NSYS)
    libtorch = build_libtorch(build)
    targets = {
        "4242": Target(sys.executable, "-c", "import app.server as s; s.serve()", cwd=folder),
        "4243": Target(cuda.workload),
        "4244": Target(sys.executable, TARGETS / "torch_stand_in_loops.py", libtorch),
        "4250": Target(folder / "server", "forever"),
    }
    assert [target.read() for target in targets.values()] == ["ready"] * 4
    targets["4244"].process.stdin.write(b"train(batches(10**9), action=lambda: time.sleep(0.02))\n")
    targets["4244"].process.stdin.flush()
    launches = "while echo 'ranges 1'; do sleep 0.05; done"
    feeder = subprocess.Popen(["sh", "-c", launches], stdout=targets["4243"].process.stdin)
    with web_server_under_load() as web_pid:
        yield folder, {name: target.pid for name, target in targets.items()} | {"4260": web_pid}
    for process in (feeder, *(target.process for target in targets.values())):
        with process:
            process.kill()


@pytest.mark.privileged
@pytest.mark.parametrize("words", list(examples()))
def test_it_runs_and_fits_its_schema(words, world, tmp_path):
    folder, pids = world
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    own, launched = split_at_launched_command(words)
    arguments = [*(pids.get(word, word) for word in own), "--json"]
    if records(words) and not launched:
        arguments += ["--duration", "700ms"]
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    outcome = xprobe(*arguments, *launched, cwd=tmp_path, env=path)
    schema = SCHEMAS["explain" if words[0] == "demo" else words[0]]
    jsonschema.validate(outcome.result(), schema)


def test_every_command_has_an_example():
    listed = re.findall(r"^  ([a-z]+)  ", xprobe("--help").stdout, re.MULTILINE)
    assert {words[0] for words in COMMANDS} == {*listed} - {"schema"}
