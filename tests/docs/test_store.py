"""The manual's examples of values and keys have the rows and the counts that it shows."""

import os
import sys
from pathlib import Path

import pytest

from manual import ROOT, shown_commands, split_at_launched_command
from support import xprobe


@pytest.fixture
def measure(tmp_path):
    """Returns a function that runs the first command on a page that has some word."""
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def run(page, word):
        words = next(one for one in shown_commands(ROOT / "docs" / page) if word in one)
        own, launched = split_at_launched_command(words)
        return xprobe(*own, "--json", *launched, cwd=tmp_path, env=path).result()["measurements"]

    return run


def test_the_slow_requests_are_found_split_and_filtered(measure):
    (row,) = measure("values.md", "-o")
    assert row["count"] == 300
    assert {"path": "/search", "q": "*", "status": 200} in [one["values"] for one in row["slowest"]]
    by_path = {row["values"]["path"]: row["count"] for row in measure("values.md", "--by")}
    assert by_path == {"/search": 60, "/item": 180, "/cart": 60}
    by_word = {row["values"]["q"]: row["count"] for row in measure("values.md", "--where")}
    assert (by_word["*"], sum(by_word.values())) == (9, 60)


def test_every_request_pairs_by_its_key(measure):
    (row,) = measure("keys.md", "-o")
    assert (row["match"], row["count"]) == ("key", 300)
    counts = {row["kind"]: row["count"] for row in measure("keys.md", "-e")}
    assert counts == {"python": 300, "pair": 300}
