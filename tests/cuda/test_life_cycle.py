"""Starting and stopping CUPTI, and doing without it. No GPU is involved."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from xprobe.agent.cupti import choose_cupti
from xprobe.errors import XprobeError
from xprobe.target.process.process import Process
from xprobe.target.runtimes.cuda import CudaUse

from stand_in import AWAIT_FLUSH, CUDA_13, RELEASES, WORKLOAD, real_cupti
from support import (
    FIXED_LAYOUT,
    NVTX_HEADERS,
    PIPE,
    Target,
    counts,
    events,
    launched,
    sanitizer_flags,
    selecting,
    slow,
    wait_until,
    warning,
    xprobe,
)

privileged = pytest.mark.privileged
TICK = "check::tick(long, char*)"
KERNELS = ["-e", "cuda:kernel"]
LAUNCHES = ["-e", "cuda:runtime_api:cudaLaunchKernel"]


def state_of(target):
    return int(target.send("ask |stand_in_state"))


def refusal(target, code, *options):
    return xprobe("measure", "--json", "--pid", target.pid, *(options or KERNELS)).error(code, 1)


def assert_by_uprobes(result, capture, count, name="cudaLaunchKernel"):
    assert counts(result)[name] == (count, 0, 0)
    assert "no correlation ids" in warning(result, "CUDA_API_BY_UPROBES")["message"]
    assert {
        (each["kind"], each["attrs"]["api"], "correlation_id" in each) for each in events(capture)
    } == {("gpu_api", "runtime", False)}


@privileged
@pytest.mark.parametrize("release", [slow("12.9"), "13.0"])
def test_late_attach_again_and_again_even_after_a_kill(stand_in_for, start, recording, release):
    target = start(stand_in_for(release).feed)
    target.send("init")
    for ending in (signal.SIGINT, signal.SIGKILL, signal.SIGINT):
        target.send("flood 10 1 1")
        tracer = recording(
            target, "--from", "cuda:api:*:entry", "--to", "cuda:kernel_start:name~vectorized"
        )
        assert (target.send("flood 74 4 1000"), target.send("fork")) == ("0", "0")
        outcome = tracer.stop(ending)
        wait_until(lambda: state_of(target) == 0)
        if ending == signal.SIGINT:
            (found,) = outcome.result()["measurements"]
            assert (found["match"], found["count"], found["latency_ns"]["p50"]) == (
                "exact",
                4 * 37,
                700,
            )
    target.finish()


@privileged
def test_from_a_uprobe_to_a_kernel(cuda, start, recording):
    target = start(cuda.workload)
    tracer = recording(
        target, "--from", "uprobe:workload:submit:entry", "--to", "cuda:kernel_start"
    )
    for _ in range(37):
        target.send("kernels 1")
    target.finish()
    (found,) = tracer.wait().result()["measurements"]
    assert (found["count"], found["ambiguous"], found["unmatched_end"]) == (37, 0, 0)
    assert found["latency_ns"]["min"] >= 5000


@privileged
def test_page_migrations_wait_for_the_driver_to_start(cuda, start, recording):
    target = start(cuda.feed)
    tracer = recording(target, "-e", "cuda:page_migration")
    target.send("init")
    wait_until(lambda: state_of(target) >> 25 & 1)
    target.send("rare")
    assert counts(tracer.stop().result()) == {"Migration DtoD": (1, 0, 0)}


@privileged
def test_a_driver_that_loads_later_is_picked_up(cuda, start, recording):
    code = (
        "import ctypes, sys; print('ready', flush=True); input()\n"
        "runtime = ctypes.CDLL('libcudart.so.13')\n"
        "while True: print(runtime.cudaMemset(0, 0, 1), flush=True); input()"
    )
    target = start(
        sys.executable, "-c", code, env=os.environ | {"LD_LIBRARY_PATH": str(cuda.folder)}
    )
    tracer = recording(target, "-e", "cuda:memset", "--samples", "1")
    wait_until(lambda: target.step() and tracer.process.poll() is not None)
    result = tracer.wait().result()
    assert counts(result) == {"Memset": (1, 0, 0)}
    warning(result, "CUDA_NOT_LOADED")


def test_an_end_without_the_last_flush_is_reported(cuda, capture):
    result = launched(
        capture, cuda.feed, "init", "flood 10 1 1", AWAIT_FLUSH, "vanish", options=KERNELS
    ).result()
    assert result["measurements"][0]["count"] == 5
    warning(result, "CUDA_NOT_FLUSHED")


def test_the_children_of_a_command_each_get_cupti(cuda, capture):
    shell = f"echo kernels 11 | {cuda.workload}; echo kernels 13 | {cuda.workload}"
    environment = {"LD_LIBRARY_PATH": str(cuda.folder)}
    result = xprobe(
        "measure", "--json", *KERNELS, "--by", "pid", "--", "sh", "-c", shell, env=environment
    ).result()
    assert sorted(each["count"] for each in result["measurements"]) == [11, 13]


@privileged
def test_the_overview_has_cuda_only_where_it_may_inject(cuda, start, capture):
    assert counts(launched(capture, cuda.workload, "kernels 37", options=[]).result())[TICK] == (
        37,
        0,
        0,
    )
    target = start(cuda.workload)
    result = xprobe(
        "trace", "--json", "--pid", target.pid, "--duration", "10ms", "-o", capture
    ).result()
    assert "--inject" in warning(result, "LEFT_OUT")["message"]


@privileged
def test_another_subscriber_is_left_alone_and_calls_go_to_uprobes(cuda, start, recording, capture):
    target = start(cuda.workload, env=os.environ | {"STAND_IN_TAKEN": "1"})
    assert "torch.profiler" in refusal(target, "CUPTI_IN_USE")["hints"][0]
    tracer = recording(target, *LAUNCHES, "--samples", "37")
    target.send("kernels 50")
    assert_by_uprobes(tracer.wait().result(), capture, 37)
    target.finish()


@privileged
def test_a_command_whose_cupti_is_taken_gets_uprobes_late(cuda, background, capture):
    tracer = background(
        "trace",
        *LAUNCHES,
        "-o",
        capture,
        "--",
        cuda.workload,
        stdin=PIPE,
        env={"STAND_IN_TAKEN": "1"},
    )
    target = Target.of(tracer.process)
    assert target.read() == "ready"
    tracer.await_stderr(b"by uprobes")
    target.send("kernels 37")
    target.finish()
    assert len(events(capture, name="cudaLaunchKernel")) == 74


@privileged
def test_no_inject_and_the_users_own_tool(cuda, start, recording, capture):
    target = start(cuda.workload)
    refusal(target, "CUPTI_NOT_AVAILABLE", *KERNELS, "--no-inject")
    tracer = recording(target, "-e", "cuda:api:*", "--no-inject")
    target.send("kernels 37")
    expected = {"cudaLaunchKernel": 37, "cudaDeviceSynchronize": 1, "cuInit": 38}
    assert counts(tracer.stop().result()) == {name: (n, 0, 0) for name, n in expected.items()}
    assert events(capture, name="cuInit")[0]["attrs"] == {"api": "driver"}
    outcome = launched(
        capture, cuda.workload, options=KERNELS, env={"CUDA_INJECTION64_PATH": "/their/tool.so"}
    )
    assert "/their/tool.so" in outcome.error("CUPTI_IN_USE", 1)["message"]


@privileged
def test_a_cupti_that_refuses_crashes_or_is_absent(cuda, start, tmp_path, monkeypatch):
    target = start(cuda.workload, env=os.environ | {"STAND_IN_REFUSE": "4"})
    assert "error 14" in refusal(target, "CUPTI_NOT_AVAILABLE")["message"]
    target.finish()
    source, library = tmp_path / "crash.c", tmp_path / "libcupti.so.13"
    source.write_text("int cuptiGetVersion(void) { return *(volatile int *)0; }")
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", library], check=True)
    monkeypatch.setenv("XPROBE_CUPTI_PATH", str(library))
    target = start(cuda.workload)
    assert "crashes when it is tried" in refusal(target, "CUPTI_NOT_AVAILABLE")["message"]
    monkeypatch.setattr(CudaUse, "cupti_candidates", lambda _: [])
    with pytest.raises(XprobeError, match="no libcupti for CUDA 13"):
        choose_cupti(Process(target.pid))
    target.finish()


@privileged
def test_cuda_11_is_refused_by_name(cuda, start, tmp_path):
    old = shutil.copy(cuda.folder / "libcudart.so.13", tmp_path / "libcudart.so.11.0")
    target = start(
        cuda.feed, env=os.environ | {"LD_PRELOAD": str(old), "LD_LIBRARY_PATH": str(cuda.folder)}
    )
    assert "CUDA 11" in refusal(target, "UNSUPPORTED_CUDA_VERSION")["message"]


@pytest.fixture(scope="module")
def nvcc_program(public_folder, lacking):
    """Builds the workload with NVIDIA's real runtime, linked statically."""
    if CudaUse(None).could_load_driver():
        lacking("needs a host with no CUDA driver")
    program = public_folder / "nvcc_workload"
    command = [
        CUDA_13 / "bin/nvcc",
        "-O2",
        f"-I{NVTX_HEADERS}",
        f"-L{CUDA_13}/lib",
        WORKLOAD,
        "-o",
        program,
    ]
    subprocess.run(command, check=True)
    return program


@privileged
def test_a_real_nvcc_program_is_counted_exactly(nvcc_program, capture):
    result = launched(
        capture, nvcc_program, "kernels 1237", "copies 11", options=selecting("cuda:api:*")
    ).result()
    assert_by_uprobes(result, capture, 1237)
    expected = {
        "cudaLaunchKernel": 1237,
        "cudaMemcpy": 22,
        "cudaMalloc": 1,
        "cudaDeviceSynchronize": 2,
    }
    assert counts(result) == {name: (count, 0, 0) for name, count in expected.items()}
    outcome = launched(capture, nvcc_program, "kernels 1", options=KERNELS)
    assert "no CUDA driver" in outcome.error("CUPTI_NOT_AVAILABLE", 1)["message"]


@privileged
def test_a_fall_back_takes_neither_events_nor_warnings_from_the_rest(nvcc_program, capture):
    selectors = ["cuda:api:cudaMemcpy", "cuda:api:cudaMaloc", f"uprobe:{nvcc_program}:cudaMemcpy"]
    result = launched(capture, nvcc_program, "copies 11", options=selecting(*selectors)).result()
    counted = {(row["kind"], row["name"]): row["count"] for row in result["measurements"]}
    assert counted == {("gpu_api", "cudaMemcpy"): 22, ("function", "cudaMemcpy"): 22}
    assert "cudaMalloc" in warning(result, "UNKNOWN_CUDA_API")["message"]


@privileged
@pytest.mark.parametrize("release", [each if each == "13.0" else slow(each) for each in RELEASES])
def test_a_real_cupti_with_no_driver(nvcc_program, start, recording, capture, release):
    target = start(nvcc_program, env=os.environ | {"LD_PRELOAD": str(real_cupti(release))})
    assert "no working CUDA driver" in refusal(target, "CUPTI_NOT_AVAILABLE")["message"]
    tracer = recording(target, *LAUNCHES)
    target.send("kernels 37")
    target.finish()
    assert_by_uprobes(tracer.wait().result(), capture, 37)


@privileged
@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
@pytest.mark.slow
def test_under_sanitizers(stand_in_for, start, recording, sanitized_agent, sanitizer):
    environment = os.environ | {
        "CUDA_INJECTION64_PATH": str(sanitized_agent(sanitizer)),
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    target = start(
        *FIXED_LAYOUT,
        stand_in_for("13.0", program_flags=sanitizer_flags(sanitizer)).feed,
        stderr=subprocess.PIPE,
        env=environment,
    )
    target.send("init")
    for options in ([], ["--buffer-size", "64K"]):
        tracer = recording(target, *selecting("cuda:kernel", "cuda:api:*"), "--no-inject", *options)
        target.send("flood 10000 4 1")
        kept = tracer.stop().result()["capture"]
        assert kept["events"] + kept["dropped"] == 80_000
    target.finish()
    assert target.process.stderr.read() == b""
