"""A collector that is installed by pip from outside the tree."""

import gzip
import subprocess
import sys
from pathlib import Path

import pytest

from support import counts, doctor_without_ebpf, measure, records, selecting, warning, xprobe


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    install = ["install", "--quiet", "--no-index", "--no-build-isolation", "--target", folder]
    source = Path(__file__).with_name("metronome")
    subprocess.run([sys.executable, "-m", "pip", *install, source], check=True)
    return folder


@pytest.fixture
def target(site, build, start, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(site))
    return start(build("steady.c"))


def test_it_is_selected_and_measured(target):
    what = selecting("acme.metronome:beat", "acme.metronome:rest")
    result = measure("--pid", target.pid, *what, "--samples", 13)
    assert counts(result) == {"beat": (13, 0, 0)}
    assert result["measurements"][0]["latency_ns"]["total"] == 13 * 250
    assert warning(result, "PROBE_NEVER_FIRED")["selector"] == "acme.metronome:rest"


@pytest.mark.privileged
def test_it_shares_a_capture_and_a_clock_with_ebpf(target):
    pair = ["--from", "acme.metronome:beat", "--to", "uprobe:steady:leaf", "--match", "next"]
    result = measure("--pid", target.pid, *pair, "--samples", 2000)
    assert 0 <= result["measurements"][0]["latency_ns"]["min"] < 10**9


def test_doctor_and_list_ask_it_and_a_broken_one_harms_no_other(target):
    checks = {check["name"]: check for check in doctor_without_ebpf()}
    assert (checks["metronome"]["status"], checks["broken"]["status"]) == (
        "available",
        "unavailable",
    )
    assert "NoSuchClass" in checks["broken"]["detail"]
    assert xprobe("list", "--pid", target.pid, "beat").stdout == "acme.metronome:beat\n"


def test_its_crash_is_named_and_the_capture_is_closed(target, capture):
    outcome = xprobe(
        "trace", "--json", "--pid", target.pid, "-e", "acme.metronome:crash", "-o", capture
    )
    assert "metronome collector failed" in outcome.error("COLLECTOR_FAILED", 1)["message"]
    assert records(capture)[-1]["stop_reason"] == "error"


def test_its_importer_is_chosen_by_content(target, capture):
    capture.write_bytes(gzip.compress(b"BEATS\n10 15\n20 27\n"))
    result = measure(capture, "-e", "acme.metronome:beat")
    assert (result["measurements"][0]["latency_ns"]["total"], result["warnings"]) == (12, [])


def test_its_spans_are_aggregated_though_they_have_no_ids(target):
    what = ["-e", "acme.metronome:beat", "--aggregate", "--by", "tid", "--samples", 13]
    (row,) = measure("--pid", target.pid, *what)["measurements"]
    assert (row["tid"], row["count"], row["latency_ns"]["total"]) == (target.pid, 13, 13 * 250)
