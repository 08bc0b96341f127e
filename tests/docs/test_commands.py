"""The commands of the manual and the skill run, and their JSON fits its schema."""

import gzip
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import jsonschema
import pytest

from xprobe.cli.commands.schema import schemas

from captures import span, whole
from stand_in import StandIn
from support import TARGETS, Target, xprobe

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "skills/xprobe/SKILL.md"]
SCHEMAS = schemas()
NSYS = """
CREATE TABLE StringIds (id, value);
INSERT INTO StringIds VALUES (1, 'cudaLaunchKernel'), (2, 'flash_fwd');
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (10, 15, 7 << 24 | 7, 5, 1);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, globalPid, correlationId, demangledName);
INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (20, 29, 7 << 24, 5, 2);
"""


def commands_of(page):
    """Each is run from the word `xprobe` on, without the launcher or sudo before it."""
    for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
        lines = re.findall(r'(?:"[^"]*"|\\\n|[^\n])+', block)
        for words in (shlex.split(each.replace("\\\n", ""), comments=True) for each in lines):
            names = [Path(each).name for each in words[:-1]]
            if "xprobe" in names and "micromamba" not in names:
                yield tuple(each for each in words[names.index("xprobe") + 1 :] if each != "--json")


COMMANDS = list(dict.fromkeys(each for page in PAGES for each in commands_of(page)))


@pytest.fixture(scope="module")
def world(tmp_path_factory, build):
    """The programs, files and pids that the examples speak of."""
    folder = tmp_path_factory.mktemp("manual")
    for name in ("app", "run", "cuda"):
        (folder / name).mkdir()
    for name in ("app/server.py", "app.py", "train.py"):
        shutil.copy(TARGETS / "manual_server.py", folder / name)
    (folder / "app/__init__.py").touch()
    shutil.copy(build("manual_server.c"), folder / "server")
    version_1 = gzip.decompress((ROOT / "tests/compatibility/version-1.jsonl.gz").read_bytes())
    for name in ("capture.jsonl", "before.jsonl", "after.jsonl", "run/0.jsonl"):
        (folder / name).write_bytes(version_1)
    steps = [each for at in range(3) for each in span(100 * at, 9 + at, f"ProfilerStep#{at}")]
    (folder / "steps").write_bytes(whole([*steps, *span(1, 2, "aten::mm")]))
    assert not xprobe("export", "steps", "--format=chrome", "-o", "trace.json", cwd=folder).status
    with closing(sqlite3.connect(folder / "report.sqlite")) as database:
        database.executescript(NSYS)
    cuda = StandIn("13.0", folder / "cuda").build()
    targets = {
        "4242": Target(sys.executable, "-c", "import app.server as s; s.serve()", cwd=folder),
        "4243": Target(cuda.workload),
        "4250": Target(folder / "server", "forever"),
    }
    assert [each.read() for each in targets.values()] == ["ready"] * 3
    launches = "while echo 'ranges 1'; do sleep 0.05; done"
    feeder = subprocess.Popen(["sh", "-c", launches], stdout=targets["4243"].process.stdin)
    yield folder, {name: each.pid for name, each in targets.items()}
    for process in (feeder, *(each.process for each in targets.values())):
        with process:
            process.kill()


@pytest.mark.privileged
@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: " ".join(words)[:70])
def test_it_runs_and_fits_its_schema(words, world, tmp_path):
    folder, pids = world
    for each in folder.iterdir():
        (shutil.copytree if each.is_dir() else shutil.copy)(each, tmp_path / each.name)
    end = words.index("--") if "--" in words else len(words)
    own = [*(pids.get(each, each) for each in words[:end]), "--json"]
    if own[0] == "demo" or (own[0] in ("trace", "measure", "explain") and "--pid" in own):
        own += ["--duration", "700ms"]
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    outcome = xprobe(*own, *words[end:], cwd=tmp_path, env=path)
    jsonschema.validate(outcome.result(), SCHEMAS[{"demo": "explain"}.get(own[0], own[0])])


def test_every_command_has_an_example():
    listed = re.findall(r"^  ([a-z]+)  ", xprobe("--help").stdout, re.MULTILINE)
    assert {words[0] for words in COMMANDS} == {*listed} - {"schema"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [
            re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings
        ]


def test_the_fields_that_the_skill_names_exist():
    quality = PAGES[-1].read_text().partition("## Before you report")[2]
    fields = re.findall(
        r"`([a-z_.]+)`", " ".join(re.findall(r"^\| (.*?) \|", quality, re.MULTILINE))
    )
    schema = SCHEMAS["explain"]
    known = {name for each in (schema, *schema["$defs"].values()) for name in each["properties"]}
    assert {word for each in fields for word in each.split(".")} - known == {"unknown"}
