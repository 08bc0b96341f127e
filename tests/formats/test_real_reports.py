"""The HTML report on real traces from other profilers."""

import json
import shlex
from pathlib import Path

import pytest
from pages import lanes, table

from xprobe.analysis.groups import EventGroups
from xprobe.analysis.report.report import report
from xprobe.selectors import parse_selector

from captures import ask, opened
from support import slow, xprobe

CAPTURES = Path(__file__).parents[3] / "shared/captures"
if not CAPTURES.is_dir():
    pytest.skip(f"there are no real traces in {CAPTURES}", allow_module_level=True)
BERT, RANKS = "kineto/h100_2025_bert.json.gz", "kineto/ranks"
LARGE = ["kineto/v100_2024_epoch_ns.json.gz", "nsys/h100_2gpu_2026.2.sqlite"]


@pytest.mark.parametrize("name", [BERT, *map(slow, [f"{RANKS}/rank-0.json.gz", *LARGE])])
def test_each_selector_gives_its_row_and_no_other(name):
    with opened(CAPTURES / name) as capture:
        groups = EventGroups(capture)
        found = report(capture)
    rows = found.result.measurements
    assert len(
        {(row.kind, label.short_name) for row, label in zip(rows, found.labels, strict=True)}
    ) == len(rows)
    selectors = [shlex.split(label.flags)[1] for label in found.labels]
    # Each selector is tried on every name, so where there are thousands, only some are tried.
    every = len(rows) * len(groups.all) // 200_000 + 1
    rows, selectors = rows[::every], selectors[::every]
    for row, selector in zip(rows, selectors, strict=True):
        selected = groups.selected_by(parse_selector(selector))
        assert {(group.kind, group.row_name) for group in selected} == {(row.kind, row.name)}
    with opened(CAPTURES / name) as capture:
        measured = ask(capture, *selectors)["measurements"]
    assert {(row["kind"], row["name"]): row["latency_ns"]["total"] for row in measured} == {
        (row.kind, row.name): row.latency_ns.total for row in rows
    }


@pytest.mark.parametrize("name", [BERT, *map(slow, [RANKS, *LARGE])])
def test_the_conclusion_is_that_of_explain(browser, page, name):
    xprobe("export", "--json", CAPTURES / name, "--format", "html", "-o", page).result()
    explained = xprobe("explain", "--json", CAPTURES / name).result()
    bottleneck = explained["bottleneck"]
    browser.open(page)
    assert browser.each("#conclusion h3") == [
        f"{bottleneck['steps'] or 'GPU'}: {bottleneck['text']}."
    ]
    assert browser.each("#conclusion .remark") == [f"{text}." for text in bottleneck["findings"]]
    assert browser.each("#conclusion .straggler") == []
    assert any("stream" in title for title in lanes(browser))
    data = json.loads(browser.each("#data")[0])
    assert data["step_count"] == len(explained.get("steps", []))

    top = table(browser, ".kernels")[0]
    browser.click(".kernels td button", top["name"])
    flags = shlex.split(browser.each(".flags")[0])
    (row,) = xprobe("measure", "--json", CAPTURES / name, *flags).result()["measurements"]
    assert (row["kind"], f"{row['count']:,}") == ("kernel", top["count"])
    assert (browser.problems, browser.requests) == ([], [])
