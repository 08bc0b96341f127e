"""What the tests of both samplers ask of a target and of a capture."""

from support import TARGETS, events, records

SCRIPT = TARGETS / "sampled_python.py"
CPU = ("-e", "cpu:sample", "--frequency", 499)
PYTHON = ("-e", "python:sample", "--frequency", 199)


def work(target, what, ms):
    """The thread that did it, and the range of time in which it did."""
    tid, began, ended = map(int, target.send(what, ms).split())
    return tid, range(began, ended)


def profile(result, sampler=None):
    (found,) = (each for each in result["profiles"] if sampler in (None, each["sampler"]))
    return found


def spots(result, sampler=None):
    return {each["name"]: each for each in reversed(profile(result, sampler)["hot_spots"])}


def samples_under(capture, function):
    stacks = {
        each["id"]
        for each in records(capture)
        if each["kind"] == "stack" and any(f.get("name") == function for f in each["frames"])
    }
    return [each for each in events(capture, kind="sample") if each["attrs"]["stack"] in stacks]
