"""The rules for skipping, and the fixtures that build targets and record them."""

import fcntl
import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from xprobe.agent.layout import XP
from xprobe.collectors.bpf.bcc_loader import load_bcc
from xprobe.collectors.bpf.bpf import require_bpf
from xprobe.errors import XprobeError

import real_servers
import support
from fork_server import ForkServer
from stand_in import StandIn
from support import NVTX_HEADERS, TARGETS, Target, Tracer, agent_sources, sanitizer_flags

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_RUN_FOLDER = pytest.StashKey[Path]()
# No installation would let such a test run, so XPROBE_REQUIRE_PRIVILEGED=1 lets it skip.
_ALLOWED_SKIP = re.compile(r"x86-64|arm64|(public|real) traces|does not apply")


def pytest_addoption(parser):
    parser.addoption("--no-fork", action="store_true", help="start every xprobe command afresh")


def pytest_configure(config):
    """Makes the folder that the workers of one run share, or finds it in a worker."""
    if hasattr(config, "workerinput"):
        config.stash[_RUN_FOLDER] = Path(config.workerinput["run_folder"])
        return
    folder = tempfile.TemporaryDirectory(prefix="xprobe-test-")
    config.add_cleanup(folder.cleanup)
    os.chmod(folder.name, 0o755)
    config.stash[_RUN_FOLDER] = Path(folder.name)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["run_folder"] = str(node.config.stash[_RUN_FOLDER])


def _fail_if_skipped(report):
    """Turns a skip of any kind into a failure where every test must run."""
    is_required = os.environ.get("XPROBE_REQUIRE_PRIVILEGED") == "1"
    if is_required and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if not _ALLOWED_SKIP.search(reason):
            report.outcome = "failed"
            report.longrepr = f"XPROBE_REQUIRE_PRIVILEGED is set, so this must run. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


def _lacking(reason):
    # This does not rely on the hooks, as a tool's error message may well name an architecture.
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
    """Gives a function that skips for want of a tool, or fails where every test must run."""
    return _lacking


@pytest.fixture(scope="session", autouse=True)
def start_by_forking(request):
    """Lets `support` start xprobe from a fork server."""
    # No test may depend on the width of the terminal that runs pytest.
    os.environ.pop("COLUMNS", None)
    server = ForkServer()
    if not request.config.getoption("no_fork", default=False):
        support.fork_server = server
    yield
    server.close()


@pytest.fixture(scope="session")
def find_python():
    """Gives a function that returns the path of a CPython, by version."""

    @functools.cache
    def found(version):
        script = Path(__file__).parents[1] / "scripts/python"
        done = subprocess.run([script, version], capture_output=True, text=True)
        return _lacking(done.stderr) if done.returncode else done.stdout.strip()

    return found


@pytest.fixture(scope="session")
def python_312_or_later(find_python):
    return sys.executable if sys.version_info >= (3, 12) else find_python("3.13")


def _new_public_folder(parent):
    folder = Path(tempfile.mkdtemp(dir=parent))
    folder.chmod(0o755)
    return folder


@pytest.fixture(scope="session")
def public_folder(pytestconfig):
    """Gives this worker a folder that, unlike pytest's own, another user can enter."""
    return _new_public_folder(pytestconfig.stash[_RUN_FOLDER])


@pytest.fixture(scope="session")
def make_once(pytestconfig):
    """Gives a function that calls `make(folder)` once in the run for each key, in any worker.

    The function returns that folder. A worker that asks while another is making it waits.
    """

    def folder_for(key, make):
        folder = pytestconfig.stash[_RUN_FOLDER] / hashlib.sha1(repr(key).encode()).hexdigest()[:12]
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.with_suffix(".done").exists():
                folder.mkdir(exist_ok=True)
                folder.chmod(0o755)
                make(folder)
                folder.with_suffix(".done").touch()
        return folder

    return folder_for


def _compile_command(source, flags, compiler, output):
    # As C23, gcc 15's default, NVTX's headers need a char8_t that older libcs lack.
    c_flags = ["-O2", "-std=gnu17", "-pthread", f"-I{NVTX_HEADERS}"]
    commands = {
        ".c": [compiler or "gcc", *c_flags, source, *flags, "-ldl", "-o", output],
        ".cpp": ["g++", "-O2", source, *flags, "-o", output],
        ".go": ["go", "build", "-o", output, *flags, source],
        ".rs": ["rustc", "-O", source, *flags, "-o", output],
    }
    return commands[source.suffix]


@pytest.fixture(scope="session")
def build(pytestconfig, make_once, public_folder):
    """Gives a function that compiles a file of targets/, once for each set of flags."""

    def compile_to(output, source, flags, compiler):
        command = _compile_command(TARGETS / source, flags, compiler, output)
        if not shutil.which(command[0]):
            _lacking(f"needs {command[0]}")
        environment = {"GOCACHE": str(pytestconfig.stash[_RUN_FOLDER] / "go-cache")} | os.environ
        done = subprocess.run(command, env=environment, capture_output=True, errors="replace")
        if "sys/sdt.h: No such file" in done.stderr:
            _lacking("needs <sys/sdt.h>")
        assert done.returncode == 0, done.stderr

    @functools.cache
    def compiled(source, *flags, name=None, compiler=None):
        name = name or Path(source).stem
        shared = make_once(
            (source, flags, name, compiler),
            lambda folder: compile_to(folder / name, source, flags, compiler),
        )
        # Uprobes belong to an inode. With its own copy, a worker meets no other worker's probes.
        return Path(shutil.copy(shared / name, _new_public_folder(public_folder)))

    return compiled


@pytest.fixture(scope="session")
def sanitized_agent(make_once):
    """Gives a function that builds the agent with the named sanitizers, and returns its path."""
    name = "libxprobe_agent.so"

    def built(sanitizer):
        flags = ["-O1", "-D_GNU_SOURCE", "-isystem", NVTX_HEADERS, *sanitizer_flags(sanitizer)]
        flags += ["-shared", "-fPIC", f"-Wl,-soname,{XP.SONAME}"]

        def make(folder):
            subprocess.run(["gcc", *flags, *agent_sources(), "-o", folder / name], check=True)

        return make_once((name, sanitizer), make) / name

    return built


@pytest.fixture(scope="session")
def stand_in_for(make_once):
    """Gives a function that builds the stand-in for a release of CUDA, and returns it."""

    def built(release, program_flags=()):
        key = ("stand-in", release, program_flags)
        folder = make_once(key, lambda folder: StandIn(release, folder).build(program_flags))
        return StandIn(release, folder)

    return built


@pytest.fixture(scope="session")
def cuda(stand_in_for):
    return stand_in_for("13.0")


@pytest.fixture(scope="session")
def plugin(build):
    script = f"-Wl,--version-script={TARGETS / 'plugin.map'}"
    return build("plugin.c", "-shared", "-fPIC", script, name="libplugin.so")


def _reap(process):
    process.kill()
    process.wait()
    for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
        stream.close()


@pytest.fixture
def reaped():
    """Gives a list whose processes are killed and waited for, however the test ends."""
    processes = []
    yield processes
    for process in processes:
        _reap(process)


@pytest.fixture
def start(reaped):
    """Gives a function that starts a target, and returns it once it is ready."""

    def started(*command, **options):
        target = Target(*command, **options)
        reaped.append(target.process)
        assert target.read() == "ready"
        return target

    return started


@pytest.fixture
def background(reaped):
    """Gives a function that starts an xprobe command, and returns it once its probes are armed."""

    def armed(*arguments, **options):
        tracer = Tracer(*arguments, **options)
        reaped.append(tracer.process)
        tracer.await_stderr(b"Ctrl-C stops")
        return tracer

    return armed


@pytest.fixture
def postgresql(public_folder):
    with real_servers.postgresql(_lacking, public_folder) as server:
        yield server


@pytest.fixture
def redis(tmp_path):
    with real_servers.redis(_lacking, tmp_path) as server:
        yield server


@pytest.fixture
def nginx(tmp_path):
    with real_servers.nginx(_lacking, tmp_path) as server:
        yield server


@pytest.fixture
def capture(tmp_path):
    return tmp_path / "capture.jsonl"


@pytest.fixture
def measured(background, capture):
    """Gives a function that measures a started target to its end.

    The function returns the result and the target's checksum.
    """

    def run(target, *arguments, **options):
        keep = [] if "--aggregate" in arguments else ["-o", capture, "--strict"]
        tracer = background("measure", "--json", "--pid", target.pid, *keep, *arguments, **options)
        checksum = target.finish()
        return tracer.wait().result(), checksum

    return run


@pytest.fixture(scope="session")
def measure_shared(tmp_path_factory):
    """Gives a function like `measured`, for a module's fixture whose tests share one recording.

    The function starts the program itself, and returns the result and the program's checksum.
    """

    def run(program, *arguments):
        options = ["--json", "--strict", "-o", tmp_path_factory.mktemp("shared") / "capture.jsonl"]
        with ExitStack() as stack:
            target = Target(program)
            stack.callback(_reap, target.process)
            assert target.read() == "ready"
            tracer = Tracer("measure", "--pid", target.pid, *options, *arguments)
            stack.callback(_reap, tracer.process)
            tracer.await_stderr(b"Ctrl-C stops")
            checksum = target.finish()
            return tracer.wait().result(), checksum

    return run


def _choose_backend(name, monkeypatch):
    if name == "perf":
        monkeypatch.setenv("XPROBE_UPROBE_BACKEND", "perf")
    return name


@pytest.fixture(params=["uprobe_multi", pytest.param("perf", marks=pytest.mark.slow)])
def backend(request, monkeypatch):
    """Runs a test with each way of attaching uprobes, the older one in the second tier."""
    return _choose_backend(request.param, monkeypatch)


@pytest.fixture(params=["uprobe_multi", "perf"])
def both_backends(request, monkeypatch):
    """Runs a test with each way of attaching uprobes, both in the first tier."""
    return _choose_backend(request.param, monkeypatch)


@pytest.fixture
def recording(background, capture):
    """Gives a function that starts to measure a started target, by default its NVTX ranges."""

    def started(target, *arguments, **options):
        selectors = [] if {"-e", "--from"} & set(arguments) else ["-e", "nvtx:range"]
        kept = ["--json", "-o", capture, "--strict", "--pid", target.pid]
        return background("measure", *kept, *selectors, *arguments, **options)

    return started
