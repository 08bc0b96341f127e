"""Runs xprobe as a user does, against small real programs."""

import io
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from unittest.mock import patch

import pytest

from xprobe.cli import main

TARGETS = Path(__file__).with_name("targets")
AGENT_SOURCE = Path(__file__).parents[1] / "native/cupti_agent"
_BINARY = os.environ.get("XPROBE_UNDER_TEST")
XPROBE = _BINARY or str(Path(sys.executable).with_name("xprobe"))
NVTX_HEADERS = distribution("nvidia-nvtx").locate_file("nvidia/cu13/include")
PIPE = subprocess.PIPE
# conftest.py sets this to a `ForkServer`, unless pytest has `--no-fork`.
fork_server = None
# Older sanitizers do not know the address layout of newer kernels.
FIXED_LAYOUT = ["setarch", "--addr-no-randomize"]


def agent_sources(folder=AGENT_SOURCE):
    """Returns the sources and include paths that a compiler needs to build the agent."""
    return [f"-I{folder}", f"-Wa,-I{folder}", *sorted(folder.rglob("*.c"))]


def sanitizer_flags(sanitizer):
    return f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", "-g"


@dataclass
class Outcome:
    """How an xprobe command ended. Making one checks that the command did not crash."""

    status: int
    stdout: str
    stderr: str

    def __post_init__(self):
        assert "Traceback" not in self.stderr, self.stderr
        assert "INTERNAL_ERROR" not in self.stderr, self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)

    def result(self):
        """Checks that the command succeeded, and returns its JSON document."""
        assert self.status == 0, self.stderr
        assert self.json["ok"] is True
        return self.json

    def error(self, code, status):
        """Checks that the command failed with that code and exit status, and returns the error."""
        assert (self.json["ok"], self.json["error"]["code"]) == (False, code), self.stdout
        assert self.status == status
        return self.json["error"]


def _only_reads_files(words):
    reads = words[:1] in (["check"], ["diff"], ["explain"], ["export"], ["measure"], ["query"])
    return reads and not {"-", "--", "--pid", "-p"} & {*words} and "/dev/" not in "".join(words)


def in_this_process(words):
    """Runs an xprobe command in the test's own process, which saves importing xprobe again."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        patch.multiple(sys, argv=["xprobe", *words], stdout=stdout, stderr=stderr),
        patch("signal.signal"),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return Outcome(ended.value.code, stdout.getvalue(), stderr.getvalue())


def _start_xprobe(words, prefix, env, **options):
    """Starts xprobe, from the fork server if that makes no difference to the command."""
    is_plain = not (prefix or env or _BINARY)
    if is_plain and fork_server and fork_server.can_start(options):
        return fork_server.start([XPROBE, *words], **options)
    return subprocess.Popen([*prefix, XPROBE, *words], env=os.environ | (env or {}), **options)


def xprobe(*arguments, prefix=(), env=None, **options):
    """Runs an xprobe command to its end, and returns its `Outcome`.

    `prefix` is a command that wraps it, and `env` adds to its environment. `input` is the bytes of
    its standard input, and the other options are those of `subprocess.Popen`.
    """
    words = [*map(str, arguments)]
    is_special = prefix or env or options or _BINARY or "PYTHONPATH" in os.environ
    if _only_reads_files(words) and not is_special:
        return in_this_process(words)
    data = options.pop("input", None)
    options.setdefault("stdin", subprocess.DEVNULL if data is None else PIPE)
    process = _start_xprobe(words, prefix, env, stdout=PIPE, stderr=PIPE, **options)
    try:
        stdout, stderr = process.communicate(data)
    finally:
        process.kill()
        process.wait()
    return Outcome(process.returncode, stdout.decode(), stderr.decode(errors="replace"))


def measure(*arguments):
    """Runs `xprobe measure`, and returns its result."""
    return xprobe("measure", "--json", *arguments).result()


def doctor_without_ebpf(*arguments, env=None):
    """Returns the checks of `doctor`, sparing the seconds that it takes to try eBPF."""
    no_bcc = {"XPROBE_BCC_PATH": "/nonexistent"}
    return xprobe("doctor", "--json", *arguments, env=no_bcc | (env or {})).result()["checks"]


def slow(*values, id=None):
    """Returns parameters of a test that run only in the second tier."""
    return pytest.param(*values, marks=pytest.mark.slow, id=id)


def script(*lines):
    """Joins lines into the standard input of a target."""
    return "".join(f"{line}\n" for line in lines).encode()


def launched(capture, program, *lines, options=("-e", "nvtx:range"), **keywords):
    """Measures `program` from its start with `lines` as its input, and returns the `Outcome`."""
    arguments = ["measure", "--json", "--strict", "-o", capture, *options, "--", program]
    return xprobe(*arguments, input=script(*lines), **keywords)


def selecting(*selectors):
    """Returns the `-e` arguments for these selectors."""
    return [word for selector in selectors for word in ("-e", selector)]


def by_name(result):
    """Returns a result's measurements, keyed by their names."""
    return {row["name"]: row for row in result["measurements"]}


def counts(result):
    """Returns, for each name, its count, its unmatched starts and its unmatched ends."""
    return {
        name: (row["count"], row["unmatched_start"], row["unmatched_end"])
        for name, row in by_name(result).items()
    }


def codes(result):
    """Returns the set of a result's warning codes."""
    return {notice["code"] for notice in result["warnings"]}


def warning(result, code):
    """Returns a result's first warning with that code, and fails if there is none."""
    found = [notice for notice in result["warnings"] if notice["code"] == code]
    assert found, f"no {code} among {result['warnings']}"
    return found[0]


def records(path):
    """Reads every record of an uncompressed capture."""
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def events(path, **fields):
    """Reads the events of an uncompressed capture that have these values."""
    return [
        record for record in records(path) if "phase" in record and fields.items() <= record.items()
    ]


def wait_until(condition, seconds=60):
    """Calls `condition` until it returns a true value, and returns that value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def children_of(pid):
    """Returns the pids of a process's children."""
    children = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"\nPPid:\t{pid}\n".encode() in status.read_bytes():
                children.append(int(status.parent.name))
    return children


class Target:
    """A program that speaks the protocol of targets/target.h."""

    def __init__(self, *command, **options):
        self.process = subprocess.Popen(list(map(str, command)), stdin=PIPE, stdout=PIPE, **options)
        self.pid = self.process.pid

    @classmethod
    def of(cls, tracer):
        """Wraps the command that an xprobe has launched, and which inherited xprobe's pipes."""
        target = cls.__new__(cls)
        target.process = tracer
        return target

    def read(self):
        """Returns the target's next line of output."""
        return self.process.stdout.readline().decode().strip()

    def step(self):
        """Sends an empty line, which lets the target take its next step. Returns its answer."""
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()
        return self.read()

    def send(self, *words):
        """Sends one command to a target that takes commands, and returns its answer."""
        self.process.stdin.write(" ".join(map(str, words)).encode())
        return self.step()

    def finish(self):
        """Lets the target run to its end, checks that it is unharmed, and returns its checksum."""
        self.process.stdin.close()
        word, checksum = self.process.stdout.read().split()[-2:]
        assert (self.process.wait(), word) == (0, b"done")
        return int(checksum)


class Tracer:
    """An xprobe command that records in the background."""

    def __init__(self, *arguments, prefix=(), env=None, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": PIPE} | options
        words = [*map(str, arguments)]
        self.process = _start_xprobe(words, prefix, env, stderr=PIPE, bufsize=0, **options)
        self._stderr = b""

    def await_stderr(self, text):
        """Waits until the command has printed `text` on standard error."""
        while text not in self._stderr:
            line = self.process.stderr.readline()
            assert line, self._stderr.decode()
            self._stderr += line

    def wait(self):
        """Waits for the command to end, and returns its `Outcome`."""
        stdout, rest = self.process.communicate()
        stderr = (self._stderr + rest).decode(errors="replace")
        return Outcome(self.process.returncode, (stdout or b"").decode(), stderr)

    def stop(self, number=signal.SIGINT):
        """Sends the command a signal, and returns its `Outcome`."""
        self.process.send_signal(number)
        return self.wait()


def is_patched(target, program):
    """Says whether the program's code in the target's memory differs from the file."""
    for line in Path(f"/proc/{target.pid}/maps").read_text().splitlines():
        span, mode, offset, *_, path = line.split()
        if path == str(program) and "x" in mode:
            first, last = (int(address, 16) for address in span.split("-"))
            on_disk = program.read_bytes()[int(offset, 16) :][: last - first]
            with open(f"/proc/{target.pid}/mem", "rb", 0) as memory:
                return os.pread(memory.fileno(), len(on_disk), first) != on_disk
    raise AssertionError(f"{program} is not mapped")
