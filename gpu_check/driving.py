"""Runs a workload and xprobe, as a user would."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

XPROBE = [sys.executable, "-m", "xprobe"]
PIPE = subprocess.PIPE


class Failed(Exception):
    pass


def expect(what, found, wanted):
    if found != wanted:
        raise Failed(f"{what}: {found!r}, and not {wanted!r}")


def selecting(selectors):
    return [f"--event={each}" for each in selectors]


class Workload:
    def __init__(self, process):
        self._process, self.pid = process, process.pid
        expect("the workload's first line", process.stdout.readline(), "ready\n")

    def send(self, *words):
        print(*words, file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise Failed(f"the workload ended with status {self._process.wait()}")
        return json.loads(answer)


@contextmanager
def running(*command):
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as process:
        try:
            yield Workload(process)
            process.communicate(timeout=60)
            expect("the workload's exit status", process.returncode, 0)
        finally:
            process.kill()


def launched(capture, selectors, *command):
    return running(*XPROBE, "trace", f"--output={capture}", *selecting(selectors), "--", *command)


@contextmanager
def attached(workload, capture, *selectors, more=()):
    command = [
        *XPROBE,
        "trace",
        f"--pid={workload.pid}",
        f"--output={capture}",
        *selecting(selectors),
        *more,
    ]
    with subprocess.Popen(command, stderr=PIPE, text=True) as tracer:
        printed = ""
        try:
            while "Ctrl-C stops" not in printed:
                if not (line := tracer.stderr.readline()):
                    raise Failed(printed.strip())
                printed += line
            yield
        finally:
            tracer.send_signal(signal.SIGINT)
            printed += tracer.communicate()[1]
            capture.with_suffix(".log").write_text(printed)
    expect(f"xprobe's exit status ({printed.strip()})", tracer.returncode, 0)


def xprobe(*arguments, **options):
    done = subprocess.run(
        [*XPROBE, arguments[0], "--json", *map(str, arguments[1:])],
        capture_output=True,
        text=True,
        **options,
    )
    result = json.loads(done.stdout)
    if done.returncode:
        raise Failed(json.dumps(result.get("faults") or result.get("error") or done.stderr))
    return result


def counts(*arguments):
    return {each["name"]: each["count"] for each in xprobe("measure", *arguments)["measurements"]}


def begins(capture, kind):
    records = map(json.loads, capture.read_text().splitlines())
    return [each for each in records if each["kind"] == kind and each["phase"] != "end"]
