"""Records values by name from running programs, and by offset from Debian's own Redis."""

import re
from collections import Counter

import pytest
from dwarf.recipes import JOBS

from support import events, selecting, slow

pytestmark = pytest.mark.privileged
# This is `client->cmd->fullname` by its offsets, for each release.
COMMAND_NAMES = {"7.0": "str(*(*(arg0 + 0x70) + 0x190))"}


def recorded(measured, capture, target, functions, expressions):
    """Returns how often each expression had each value."""
    options = [f"--value=v{at}={text}" for at, text in enumerate(expressions)]
    selectors = selecting(*(f"uprobe:jobs:{function}" for function in functions))
    _, checksum = measured(target, *selectors, *options)
    assert checksum == -300
    found = (event.get("attrs", {}).get("values", {}) for event in events(capture))
    return Counter(
        (expressions[int(name[1:])], value) for each in found for name, value in each.items()
    )


def test_fields_are_read_by_name(build, start, measured, capture):
    expected = {
        "job->id": 2**64 - 2,
        "job->next->name": "next",
        "job->tag": "full",
        "job->state": -3,
        "job->delta": -700,
        "job->load": 0.25,
        "job->is_urgent": True,
        "ret": -41,
    }
    target = start(build(*JOBS, "-g", "-O2", compiler="gcc"))
    found = recorded(measured, capture, target, ["submit"], list(expected))
    assert found == dict.fromkeys(expected.items(), 13)


@pytest.mark.parametrize(
    "command", ["gcc -O2", slow("gcc -O0"), slow("clang -O2"), slow("clang -O0")]
)
def test_parameters_are_read_at_the_entry(build, start, measured, capture, command):
    expected = {"at.y": 6, "wide.c": 9, "last": -10, "i": -9, "second": 22, "kept": 7}
    expected["queue->depth"] = 17
    compiler, level = command.split()
    target = start(build(*JOBS, "-g", level, compiler=compiler))
    functions = "mixed", "many", "overwrite", "trimmed", "drain"
    found = recorded(measured, capture, target, functions, list(expected))
    assert found == dict.fromkeys(expected.items(), 13)


class Redis:
    """Talks to a server over one connection. Every reply is a line, or a string with its length."""

    def __init__(self, connection):
        self._stream = connection.makefile("rw", newline="")

    def run(self, command):
        print(command, end="\r\n", file=self._stream, flush=True)
        reply = self._stream.readline()
        assert not reply.startswith("-"), reply
        return self._stream.read(int(reply[1:]) + 2) if re.match(r"\$\d", reply) else reply

    def calls(self):
        found = re.findall(r"cmdstat_([\w|]+):calls=(\d+)", self.run("INFO commandstats"))
        return Counter({name: int(count) for name, count in found})


@pytest.fixture
def client(redis):
    with redis.connect() as connection:
        yield Redis(connection)


def test_redis_by_command_has_the_counts_of_its_own_statistics(redis, client, background, lacking):
    release = re.search(r"redis_version:(\d+\.\d+)", client.run("INFO server"))[1]
    if release not in COMMAND_NAMES:
        lacking(f"the offset does not apply to Redis {release}")
    value = f"command={COMMAND_NAMES[release]}"
    options = ["-e", "uprobe:redis-server:call", "--value", value, "--by", "command"]
    tracer = background("measure", "--json", "--pid", redis.pid, *options)
    for command, count in {"SET a 1": 211, "get a": 1013, "Incr n": 97, "LPUSH l x": 31}.items():
        for _ in range(count):
            client.run(command)
    client.run("CLIENT ID")
    # The reply counts the earlier INFO and not itself, and the recording has only the later one.
    calls = client.calls()
    rows = tracer.stop().result()["measurements"]
    assert {row["values"]["command"]: row["count"] for row in rows} == calls
    assert calls == {"set": 211, "get": 1013, "incr": 97, "lpush": 31, "client|id": 1, "info": 1}
