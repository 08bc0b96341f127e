"""`xprobe.agent.record`, from inside a program."""

import signal
import subprocess
import sys
import textwrap

from support import counts, measure, records, wait_until


def run(capture, code):
    program = (
        "import contextlib, os, sys, nvtx, xprobe.agent\npath = sys.argv[1]\n"
        + textwrap.dedent(code)
    )
    return subprocess.run([sys.executable, "-c", program, capture], capture_output=True, text=True)


def test_only_the_block_is_recorded_and_again(capture):
    done = run(
        capture,
        """
        def work(name, count):
            for _ in range(count):
                with nvtx.annotate(name, domain="app"):
                    pass

        work("before", 3)
        with xprobe.agent.record(path + ".first", ["nvtx:range:domain=app"]):
            work("first", 37)
            if (child := os.fork()) == 0:
                work("child", 5)
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
            work("first", 1200)
            with contextlib.suppress(ChildProcessError):
                print(os.wait())
        work("between", 3)
        try:
            with xprobe.agent.record(path):
                work("second", 11)
                raise KeyError
        except KeyError:
            print("raised")
        """,
    )
    assert (done.returncode, done.stdout) == (0, "raised\n"), done.stderr
    assert done.stderr.count("xprobe: warning: Python's nvtx package was already in use") == 2
    assert counts(measure(f"{capture}.first")) == {"first": (1237, 0, 0)}
    second = measure(capture)
    assert (counts(second), second["capture"]["complete"]) == ({"second": (11, 0, 0)}, True)


def test_the_capture_is_complete_after_a_crash(capture):
    done = run(
        capture,
        """
        with xprobe.agent.record(path, "nvtx:mark"):
            nvtx.mark("last")
            os.kill(os.getpid(), 9)
        """,
    )
    assert done.returncode == -signal.SIGKILL
    wait_until(lambda: b'"footer"' in capture.read_bytes())
    assert records(capture)[-1]["events"] == 1


def test_a_failure_is_raised_before_the_block(capture):
    done = run(
        capture,
        """
        for arguments in ([path, "nvtx:rang"], [path + "/no/folder"]):
            try:
                with xprobe.agent.record(*arguments):
                    print("ran")
            except xprobe.errors.XprobeError as error:
                print(error.code)
        """,
    )
    assert done.stdout.split() == ["INVALID_EVENT_SELECTOR", "WRITE_FAILED"], done.stderr
