"""`discover`, and what `doctor`, `list` and `validate` say of CUDA."""

import os
import platform
import sys

import pytest

from xprobe.target.runtimes.gpus import read_gpus

from support import children_of, doctor_without_ebpf, warning, xprobe


def test_discover_lists_the_tree(cuda, start):
    code = "import subprocess, sys; subprocess.run(sys.argv[1])"
    target = start(sys.executable, "-c", code, cuda.workload, env=os.environ | {"RANK": "3"})
    result = xprobe("discover", "--json", "--pid", target.pid).result()
    parent, child = result["processes"]
    assert (parent["pid"], parent["python_version"], parent["cuda"]) == (
        target.pid,
        platform.python_version(),
        False,
    )
    assert (child["pid"], child["parent"], child["rank"]) == (
        *children_of(target.pid),
        target.pid,
        3,
    )
    assert (child["command"], child["cuda"], child["cuda_major"]) == (
        [str(cuda.workload)],
        True,
        13,
    )
    assert "GPU" in warning(result, "GPU_USE_UNKNOWN")["message"]
    assert f"  {child['pid']} " in xprobe("discover", "--pid", target.pid).stdout
    target.finish()


def test_gpus_are_read_through_nvml(cuda, start, build):
    target = start(cuda.workload)
    nvml = build("../stand_in/nvml.c", "-shared", "-fPIC", name="libnvidia-ml.so.1")
    environment = {"LD_LIBRARY_PATH": str(nvml.parent), "STAND_IN_PID": str(target.pid)}
    result = xprobe("discover", "--json", "--pid", target.pid, env=environment).result()
    gpu = {"index": 1, "name": "Stand-in 1", "uuid": "GPU-1", "memory_bytes": 1237}
    assert (result["processes"][0]["gpus"], result["warnings"]) == ([gpu], [])


@pytest.mark.privileged
def test_doctor_tries_each_cupti_in_a_subprocess(cuda, start, lacking):
    if not read_gpus().why_unknown:
        lacking("needs a host with no CUDA driver")
    host = doctor_without_ebpf()
    assert {each["status"] for each in host if each["name"].startswith("cuda.")} == {"unavailable"}
    assert sum("libcupti.so.1" in each["detail"] for each in host) >= 2
    checks = doctor_without_ebpf("--pid", start(cuda.workload).pid)
    found = next(check for check in checks if check["name"] == "cuda.cupti")
    assert (found["status"], found["detail"].split(":")[0]) == ("available", str(cuda.cupti))


@pytest.mark.usefixtures("cupti_python")
def test_the_catalogue_lists_and_suggests(cuda, start):
    pid = ["--json", "--pid", start(cuda.workload).pid]
    listed = xprobe("list", *pid, "cuda:*:cu*GraphLaunch").result()["selectors"]
    assert [each["selector"] for each in listed] == [
        "cuda:runtime_api:cudaGraphLaunch",
        "cuda:driver_api:cuGraphLaunch",
    ]
    result = xprobe(
        "validate", *pid, "--from", "cuda:api:cudaLaunchKernal", "--to", "cuda:kernel_start"
    ).result()
    assert "Did you mean cudaLaunchKernel" in warning(result, "UNKNOWN_CUDA_API")["message"]
    assert (result["match"], result["needs_injection"], result["probes"][0]["binary"]) == (
        "exact",
        True,
        str(cuda.cupti),
    )
