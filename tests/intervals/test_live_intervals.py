"""A live `measure --interval` prints as it goes, and its intervals add up to the exact total."""

import json
import sys
from collections import Counter

import jsonschema
import pytest

from xprobe.cli.commands.schema import schemas

from support import codes, xprobe

# It forks, and each process then does 1,237 jobs, with a rest in the middle.
WORKER = """
import os, sys, time, xprobe

def put(number): pass
def get(number): pass
def job(kind, number):
    put(number)
    get(number)

child = os.fork()
for number in range(1237):
    job(number % 3, number)
    time.sleep(0.5 if number == 600 else 0.0002)
if child:
    os.waitpid(child, 0)
    print("done")
    sys.exit(3)
"""
PAIR = "--from", "python:__main__:put", "--to", "python:__main__:get"


@pytest.fixture
def launch(tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)

    def launched(*flags):
        command = sys.executable, tmp_path / "worker.py"
        outcome = xprobe("measure", "--interval", "100ms", *flags, "--", *command)
        assert outcome.status == 3, outcome.stderr
        return outcome

    return launched


def parsed(outcome):
    return [json.loads(line) for line in outcome.stdout.splitlines()]


def counts(result):
    return Counter(
        {(row.get("pid"), str(row.get("values"))): row["count"] for row in result["measurements"]}
    )


def total(results):
    return sum(row["count"] for result in results for row in result["measurements"])


def test_the_intervals_of_a_command_and_its_child_are_those_of_their_capture(launch, capture):
    question = "-e", "python:__main__:job", "--by", "kind,pid", "--where", "kind > 0", "--jsonl"
    results = parsed(launch(*question, "--value", "kind=kind", "-o", capture))
    validator = jsonschema.Draft202012Validator(schemas()["interval"])
    for result in results:
        validator.validate(result)
    assert total(results) == 2 * 824
    bounds = [result["interval"] for result in results]
    assert [one["start_ns"] for one in bounds[1:]] == [one["end_ns"] for one in bounds[:-1]]
    empty = [result for result in results if not total([result])]
    assert empty
    assert all(one["ok"] and one["measurements"] and "NO_EVENTS" in codes(one) for one in empty)
    assert xprobe("check", capture).status == 0
    again = parsed(xprobe("measure", capture, "--interval", "100ms", *question))
    assert [result["interval"] for result in again] == bounds
    assert sum(map(counts, again), Counter()) == sum(map(counts, results), Counter())
    # On a host that is very busy, an instance can come too late for its interval.
    if not any("AGGREGATE_SATURATED" in codes(result) for result in results):
        assert [+counts(result) for result in again] == [+counts(result) for result in results]


def test_keyed_pairs_in_one_document(launch):
    document = launch(*PAIR, "--key", "number", "--json").json
    jsonschema.Draft202012Validator(schemas()["measure"]).validate(document)
    assert total([document]) == total(document["intervals"]) == 2 * 1237


def test_pairs_with_no_key_come_at_the_end(launch):
    outcome = launch(*PAIR, "--jsonl")
    assert "The intervals come once the recording ends" in outcome.stderr
    assert total(parsed(outcome)) == 2 * 1237


@pytest.mark.privileged
def test_lines_come_while_it_records_and_a_closed_pipe_ends_it(start, build, background):
    target = start(build("paced.c"), 300)
    flags = "--pid", target.pid, "-e", "uprobe:paced:handle", "--interval", "200ms", "--jsonl"
    tracer = background("measure", *flags)
    results = [json.loads(tracer.process.stdout.readline()) for _ in range(3)]
    assert [result["interval"]["index"] for result in results] == [0, 1, 2]
    assert total(results) > 0
    tracer.process.stdout.close()
    tracer.process.wait()
    assert target.finish() > 0


@pytest.mark.privileged
@pytest.mark.slow
def test_dropped_events_are_told_in_their_intervals(start, build, background):
    target = start(build("paced.c"), 1_000_000)
    flags = "-e", "uprobe:paced:handle", "--interval", "200ms", "--jsonl", "--duration", "1s"
    results = parsed(
        background("measure", "--pid", target.pid, "--buffer-size", "64K", *flags).wait()
    )
    assert any(result["capture"]["dropped"] for result in results)
    assert all("EVENTS_DROPPED" in codes(one) for one in results if one["capture"]["dropped"])
