"""The faults of some CUPTI releases, and tools that do not subscribe. No GPU is involved.

The stand-in aborts where the release that it plays can crash or hang.
"""

import os
import subprocess

import pytest

from xprobe.agent.cupti import probe
from xprobe.errors import XprobeError

from support import counts, events, records, selecting, wait_until, warning, xprobe

privileged = pytest.mark.privileged
KERNELS = ["-e", "cuda:kernel"]
V12_5, V12_8, V12_9, V13_0, V13_0_1, V13_1_1, V13_2 = 23, 26, 27, 130000, 130001, 130101, 130200


def playing(version):
    return {"STAND_IN_VERSION": str(version)}


def ask(target, question):
    return int(target.send(f"ask |stand_in_{question}"))


def warnings_of(code, cuda, capture, *lines, env=None):
    script = "".join(f"{line}\n" for line in ("init", *lines)).encode()
    command = "trace", "--json", *KERNELS, "-o", capture, "--", cuda.feed
    result = xprobe(*command, input=script, env=env).result()
    return " ".join(each["message"] for each in result["warnings"] if each["code"] == code)


def refusal(pid, code):
    return xprobe("measure", "--json", "--pid", pid, *KERNELS).error(code, 1)


@privileged
def test_an_old_cupti_always_gets_a_buffer_and_nothing_grows(cuda, start, recording):
    target = start(cuda.feed, env=os.environ | playing(V12_8))
    target.send("init")
    tracer = recording(target, *KERNELS)
    assert ask(target, "growth_in_child") == 0
    target.send("flood 2 1 1")
    target.send("backlog 1237")
    wait_until(lambda: ask(target, "buffers_held") <= 1024)
    result = tracer.stop().result()
    assert "1,237 CUDA records" in warning(result, "ZERO_TIMESTAMPS")["message"]
    assert result["capture"]["dropped"] == 0
    assert (ask(target, "growth"), ask(target, "growth_in_child")) == (0, 0)
    target.finish()


def test_a_newer_cupti_is_refused_buffers_beyond_the_limit(cuda, capture):
    messages = warnings_of("CUPTI_DROPPED", cuda, capture, "backlog 1237", env=playing(V12_9))
    assert "213 records" in messages


def test_an_old_cupti_gets_a_buffer_when_malloc_fails(cuda, capture):
    lines = ["ask |stand_in_exhaust_memory", "unfinished"]
    messages = warnings_of("CUPTI_DROPPED", cuda, capture, *lines, env=playing(V12_8))
    assert "out of memory, so 1 buffer " in messages


@privileged
def test_the_first_13_0_is_left_alone_and_calls_go_to_uprobes(cuda, start, recording):
    target = start(cuda.workload, env=os.environ | playing(V13_0))
    assert "13.0.85" in refusal(target.pid, "CUPTI_NOT_AVAILABLE")["hints"][0]
    tracer = recording(target, "-e", "cuda:runtime_api:cudaLaunchKernel")
    target.send("kernels 37")
    target.finish()
    result = tracer.wait().result()
    assert counts(result) == {"cudaLaunchKernel": (37, 0, 0)}
    assert "first release of 13.0" in warning(result, "CUDA_API_BY_UPROBES")["message"]


def test_the_trial_passes_over_the_first_13_0(tmp_path):
    source, library = tmp_path / "first.c", tmp_path / "libcupti.so.13"
    source.write_text(
        "int cuptiGetVersion(int *version) { *version = 130000; return 0; }\n"
        "int cuptiSubscribe(void) { return 0; }"
    )
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", library], check=True)
    with pytest.raises(XprobeError, match=r"first release of 13\.0"):
        probe(str(library))


@privileged
@pytest.mark.parametrize(("version", "later_ids"), [(V13_0_1, 0), (V13_1_1, 37)])
def test_graphs_have_only_ids_that_are_right(cuda, start, recording, capture, version, later_ids):
    target = start(cuda.workload, env=os.environ | playing(version))
    for expected in (37, later_ids):
        tracer = recording(target, *selecting("cuda:kernel", "cuda:runtime_api:*"))
        target.send("graphs 37")
        target.send("kernels 11")
        result = tracer.stop().result()
        kernels = events(capture, kind="kernel", phase="begin")
        in_graphs = [each for each in kernels if "graph" in each["attrs"]]
        ids = {each.get("correlation_id") for each in in_graphs}
        assert ids == {
            each.get("correlation_id") for each in events(capture, name="cudaGraphLaunch")
        }
        assert len(ids - {None}) == expected
        assert sum("correlation_id" in each for each in kernels if each not in in_graphs) == 11
        codes = [each["code"] for each in result["warnings"]]
        assert ("CUDA_GRAPH_IDS_MISSING" in codes) == (expected == 0)
    target.finish()


@privileged
@pytest.mark.parametrize(
    ("environment", "moves"),
    [
        ({}, ["arrives", "sets_clock"]),
        ({}, ["arrives", "sets_thread_ids"]),
        ({"STAND_IN_DRIFT_PPM": "1600000"}, ["arrives"]),
        ({"STAND_IN_DRIFT_PPM": "-40000"}, []),
        (playing(V13_2), ["arrives"]),
        (playing(V12_5), ["sets_buffers"]),
    ],
    ids=["clock", "thread_ids", "rate", "slight_rate", "kinds", "per_thread_buffers"],
)
def test_a_tool_that_came_first_is_left_alone(cuda, start, environment, moves):
    target = start(cuda.feed, env=os.environ | environment)
    for move in moves:
        ask(target, f"rival_{move}")
    before = ask(target, "state")
    assert "changed its settings" in refusal(target.pid, "CUPTI_IN_USE")["message"]
    assert ask(target, "state") == before
    target.finish()


@privileged
@pytest.mark.parametrize("sign", ["clock", "kinds", "callbacks"])
def test_a_tool_that_comes_later_keeps_what_it_has_set(cuda, start, recording, sign):
    target = start(cuda.feed, env=os.environ | playing(V13_2 if sign == "kinds" else V13_0_1))
    target.send("init")
    tracer = recording(target, *selecting("cuda:kernel", "cuda:sync"))
    target.send("flood 74 1 1")
    wait_until(lambda: ask(target, "buffers_held") == 0)
    target.send("unfinished")
    its_kinds = ask(target, "rival_arrives")
    if sign == "clock":
        ask(target, "rival_sets_clock")
    if sign != "callbacks":
        wait_until(lambda: ask(target, "state") == its_kinds)
    result = tracer.stop().result()
    assert list(counts(result).values()) == [(37, 0, 0)]
    assert "left it to that tool" in warning(result, "CUPTI_SHARED")["message"]
    assert "CLOCK_ALIGNMENT_FAILED" not in [each["code"] for each in result["warnings"]]
    if sign == "callbacks":
        refusal(target.pid, "CUPTI_IN_USE")
    # Only a forced flush tells where the buffers go, if there is no other sign.
    assert ask(target, "rivals_forced_flushes") == (sign == "callbacks")
    assert ask(target, "state") == its_kinds
    target.finish()


def test_what_an_unseen_tool_leaves_behind_is_reported(cuda, capture):
    messages = warnings_of("CUPTI_SHARED", cuda, capture, "cycles", "ask |stand_in_rival_leaves")
    assert "has lost 1 buffer" in messages
    assert "1 CUDA record timed by a clock that another tool" in messages


@pytest.mark.parametrize("ppm", [1_600_000, -100_000])
def test_nothing_is_kept_once_the_clock_stops_counting_nanoseconds(cuda, capture, ppm):
    # The sleep is the time over which the clock drifts.
    lines = [
        "ask |stand_in_rival_arrives",
        f"drift {ppm}",
        "sleep 20",
        "base",
        "kernel 0 2600 0 7 1 |timed_in_cycles",
    ]
    messages = warnings_of("CUPTI_SHARED", cuda, capture, *lines)
    assert "xprobe left it to that tool" in messages
    assert events(capture, kind="kernel") == []
    assert "CLOCK_ALIGNMENT_FAILED" not in [
        each["code"] for each in records(capture)[-1]["warnings"]
    ]


@privileged
def test_a_forked_child_is_refused_the_cupti_of_its_parent(cuda, start, recording):
    target = start(cuda.feed)
    target.send("init")
    tracer = recording(target, *KERNELS)
    target.send("flood 2 1 1")
    tracer.stop().result()
    child = int(target.send("continue_in_child"))
    assert "forked" in refusal(child, "CUPTI_NOT_AVAILABLE")["message"]
    target.finish()
