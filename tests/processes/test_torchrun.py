"""Two real ranks on gloo. Run by `just test-pytorch`."""

import os
import socket
import subprocess
import sys

import pytest

from support import TARGETS, XPROBE, measure, selecting, xprobe

pytestmark = [pytest.mark.pytorch, pytest.mark.timeout(300)]

TRAIN = TARGETS / "torch_ranks.py"
CHOSEN = selecting("python:torch_ranks:load_batch", "python:torch_ranks:train_step")
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


@pytest.fixture
def torchrun():
    with socket.create_server(("127.0.0.1", 0)) as free:
        where = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *where]


def assert_rank_1_is_named(result):
    assert [each["count"] for each in result["measurements"]] == [37] * 4
    assert (result["straggler"]["rank"], result["straggler"]["name"]) == (1, "__main__:load_batch")


def test_xprobe_under_the_launcher(torchrun, tmp_path):
    trace = [XPROBE, "trace", *CHOSEN, "-o", tmp_path / "run/%h-%r.jsonl.zst"]
    command = [*torchrun, "--no-python", *trace, "--", sys.executable, TRAIN]
    subprocess.run(command, env=os.environ | LOOPBACK, check=True)
    assert len([*(tmp_path / "run").iterdir()]) == 2
    assert_rank_1_is_named(measure(tmp_path / "run", "--by", "rank"))


def test_the_launcher_under_xprobe(torchrun):
    options = ["--json", *CHOSEN, "--by", "rank"]
    assert_rank_1_is_named(
        xprobe("measure", *options, "--", *torchrun, TRAIN, env=LOOPBACK).result()
    )
