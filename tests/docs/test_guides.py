"""Each guide's commands run as they are written, and reach the conclusions that the guide shows."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from manual import ROOT
from real_servers import free_port

TRACE = ROOT.parent / "shared/captures/kineto/h100_2025_bert.json.gz"
# These are the lines that a reader would act on. Groups that lost little differ from run to run.
CONCLUSIONS = re.compile(
    r"^(?:Chose .*?:|Verdict on .*|Most of that.*|error \[.*|status \d|Wrote \d+ events to \S+"
    r"|request  /\w+|write_snapshot|aten::\w+| *\d+ slow, [\d.]+ s lost: .*)",
    re.MULTILINE,
)


def without_figures(text):
    """Blanks what differs between runs: amounts with their units, and which worker took part."""
    text = re.sub(r"(?<!status )\b\d[\d,.]*(?: [nµm]?s\b)?", "N", text)
    return " ".join(text.replace(" or another", "").split())


@pytest.mark.privileged
@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    "name",
    [
        "slow-request",
        pytest.param("stalling-training", marks=pytest.mark.pytorch),
        "idle-gpu",
        "native-lock",
        "ci-gate",
    ],
)
def test_a_guide(name, tmp_path):
    page = (ROOT / f"docs/guides/{name}.md").read_text()
    shown = "".join(re.findall(r"```console\n(.*?)```", page, re.DOTALL))
    script = "\n".join(re.findall(r"^\$ (.*)", shown, re.MULTILINE))
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    if "trace.json.gz" in script:
        if not TRACE.exists():
            pytest.skip("needs ../shared/captures")
        (tmp_path / "trace.json.gz").symlink_to(TRACE)
    said = run(re.sub(r"\b800\d\b", str(free_port()), script), tmp_path)
    conclusions = CONCLUSIONS.findall(shown)
    assert len(conclusions) >= 3
    for line in conclusions:
        assert without_figures(line) in without_figures(said), said
    assert said.count("error [") == shown.count("error ["), said


def run(script, folder):
    """Runs a script, and returns what it printed. Whatever it left running is killed."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    with open(log := folder / "log", "w") as output:
        options = {"stdout": output, "stderr": output, "cwd": folder, "env": environment}
        shell = subprocess.Popen(["bash", "-c", script], process_group=0, **options)
    try:
        shell.wait()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return log.read_text()
