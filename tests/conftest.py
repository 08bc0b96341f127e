import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from xprobe.agent.layout import XP
from xprobe.collectors.ebpf.kernel.bcc_loader import load_bcc
from xprobe.collectors.ebpf.kernel.bpf import require_bpf
from xprobe.errors import XprobeError

from support import NVTX_HEADERS, TARGETS, Target, Tracer, agent_sources, sanitizer_flags

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_terminal_size(monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)


def _lacking(reason):
    if os.environ.get("XPROBE_REQUIRE_PRIVILEGED") == "1":
        pytest.fail(f"XPROBE_REQUIRE_PRIVILEGED is set, and this test cannot run: {reason}")
    pytest.skip(reason)


@functools.cache
def _why_unprivileged():
    try:
        load_bcc()
        require_bpf()
    except XprobeError as error:
        return error.message
    return None if os.geteuid() == 0 else "needs root"


def pytest_runtest_setup(item):
    if item.get_closest_marker("privileged") and (reason := _why_unprivileged()):
        _lacking(reason)


@pytest.fixture(scope="session")
def lacking():
    """Skips for want of a tool, or fails where every test must run."""
    return _lacking


@pytest.fixture(scope="session")
def find_python():
    @functools.cache
    def found(version):
        script = Path(__file__).parents[1] / "scripts/python"
        done = subprocess.run([script, version], capture_output=True, text=True)
        return _lacking(done.stderr) if done.returncode else done.stdout.strip()

    return found


@pytest.fixture(scope="session")
def python_312_or_later(find_python):
    return sys.executable if sys.version_info >= (3, 12) else find_python("3.13")


@pytest.fixture(scope="session")
def public_folder():
    """Unlike pytest's own, a folder that another user can enter."""
    with tempfile.TemporaryDirectory(prefix="xprobe-test-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture(scope="session")
def build(public_folder):
    """Compiles a file of targets/, once for each set of flags."""

    @functools.cache
    def compiled(source, *flags, name=None, compiler=None):
        path = TARGETS / source
        folder = Path(tempfile.mkdtemp(dir=public_folder))
        folder.chmod(0o755)
        output = folder / (name or path.stem)
        command = {
            ".c": [
                compiler or "gcc",
                "-O2",
                # As C23, gcc 15's default, NVTX's headers need a char8_t that older libcs lack.
                "-std=gnu17",
                "-pthread",
                f"-I{NVTX_HEADERS}",
                path,
                *flags,
                "-ldl",
                "-o",
                output,
            ],
            ".cpp": ["g++", "-O2", path, *flags, "-o", output],
            ".go": ["go", "build", "-o", output, *flags, path],
            ".rs": ["rustc", "-O", path, *flags, "-o", output],
        }[path.suffix]
        if not shutil.which(command[0]):
            _lacking(f"needs {command[0]}")
        environment = {"GOCACHE": str(public_folder / "go-cache")} | os.environ
        done = subprocess.run(command, env=environment, capture_output=True, errors="replace")
        if "sys/sdt.h: No such file" in done.stderr:
            _lacking("needs <sys/sdt.h>")
        assert done.returncode == 0, done.stderr
        return output

    return compiled


@pytest.fixture(scope="session")
def sanitized_agent(tmp_path_factory):
    @functools.cache
    def built(sanitizer):
        path = tmp_path_factory.mktemp("sanitized") / "libxprobe_agent.so"
        flags = ["-O1", "-D_GNU_SOURCE", "-isystem", NVTX_HEADERS, *sanitizer_flags(sanitizer)]
        flags += ["-shared", "-fPIC", f"-Wl,-soname,{XP.SONAME}"]
        subprocess.run(["gcc", *flags, *agent_sources(), "-o", path], check=True)
        return path

    return built


@pytest.fixture(scope="session")
def plugin(build):
    script = f"-Wl,--version-script={TARGETS / 'plugin.map'}"
    return build("plugin.c", "-shared", "-fPIC", script, name="libplugin.so")


@pytest.fixture
def reaped():
    """Processes put here are killed and waited for, however the test ends."""
    processes = []
    yield processes
    for process in processes:
        process.kill()
        process.wait()
        for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
            stream.close()


@pytest.fixture
def start(reaped):
    def started(*command, **options):
        target = Target(*command, **options)
        reaped.append(target.process)
        assert target.read() == "ready"
        return target

    return started


@pytest.fixture
def background(reaped):
    """Starts an xprobe command, and returns once its probes are armed."""

    def armed(*arguments, **options):
        tracer = Tracer(*arguments, **options)
        reaped.append(tracer.process)
        tracer.await_said(b"Ctrl-C stops")
        return tracer

    return armed


@pytest.fixture
def capture(tmp_path):
    return tmp_path / "capture.jsonl"


@pytest.fixture
def measured(background, capture):
    """Measures a started target to its end. Returns the result and the target's checksum."""

    def run(target, *arguments, **options):
        keep = [] if "--aggregate" in arguments else ["-o", capture, "--strict"]
        tracer = background("measure", "--json", "--pid", target.pid, *keep, *arguments, **options)
        checksum = target.finish()
        return tracer.wait().result(), checksum

    return run


@pytest.fixture(params=["uprobe_multi", "perf"])
def backend(request, monkeypatch):
    """Runs a test with each way of attaching uprobes that this kernel has."""
    if request.param == "perf":
        monkeypatch.setenv("XPROBE_UPROBE_BACKEND", "perf")
    return request.param


@pytest.fixture
def recording(background, capture):
    """Starts measuring a started target's NVTX ranges, or the given selectors."""

    def started(target, *arguments, **options):
        selectors = [] if {"-e", "--from"} & set(arguments) else ["-e", "nvtx:range"]
        kept = ["--json", "-o", capture, "--strict", "--pid", target.pid]
        return background("measure", *kept, *selectors, *arguments, **options)

    return started
