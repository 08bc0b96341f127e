"""Numbered names, such as `step_12`, share a row."""

import pytest

from xprobe.analysis.measure.aggregates import under_row_names
from xprobe.analysis.query import query
from xprobe.analysis.row_names import row_names
from xprobe.events import Summary

from captures import ask, mark, opened, span, whole
from support import by_name


@pytest.mark.parametrize(
    ("template", "numbers", "runs", "expected"),
    [
        ("ProfilerStep#{}", [7], 1, "ProfilerStep#*"),
        ("aten::mm, seq = {0}, op_id = {0}", [7], 2, "aten::mm"),
        ("mm, op_id = {0}, sizes = [[2]], input_op_ids = [({0},0)]", [7], 1, "mm, sizes = [[2]]"),
        ("step {}", range(4), 1, "step *"),
        ("trainStep_{}: forward", range(4), 1, "trainStep_*: forward"),
        ("epoch {0} batch={0}", range(4), 1, "epoch * batch=*"),
        ("job#{}", range(4), 1, "job#*"),
        ("batch {}", range(32), 9, "batch *"),
        ("step{}", range(3), 1, None),
        ("step{}", range(9), 5, None),
        ("batch_{}", [8, 16, 32, 64], 1, None),
        ("layer#{}", range(48), 5, None),
        ("nn.Module: Linear_{}", range(48), 1, None),
        ("background {}", range(48), 1, None),
    ],
)
def test_which_names_share_a_row(template, numbers, runs, expected):
    names = {(kind, template.format(n)): runs for kind in ("span", "function") for n in numbers}
    assert row_names(names, []) == {
        label: expected for label in names if expected and label[0] == "span"
    }


def test_a_row_has_a_selector_and_a_full_name_selects_one():
    events = [mark(f"iter {at}", at) for at in range(5)]
    for at in range(5):
        events += span(100 * at, 10 + at, f"ProfilerStep#{at}")
        events += span(100 * at, 5, f"aten::mm, op_id = {at}", kind="nvtx")
        events += span(100 * at, 7, f"batch {at}", kind="nvtx")
    with opened(whole(events)) as capture:
        result = ask(capture)
        rows = {"ProfilerStep#*": 5, "aten::mm": 5, "batch *": 5}
        assert {name: each["count"] for name, each in by_name(result).items()} == rows
        assert by_name(result)["ProfilerStep#*"]["slowest"][0]["name"] == "ProfilerStep#4"
        for key in ("measurements", "instants"):
            for row in result[key]:
                (again,) = ask(capture, row["selector"])[key]
                assert (again["name"], again["count"]) == (row["name"], 5)
        assert [*by_name(ask(capture, "span:ProfilerStep#3", "nvtx:range:name~op_id = 2$"))] == [
            "ProfilerStep#3",
            "aten::mm, op_id = 2",
        ]
        pair = ("nvtx:range_start:name~mm", "span:ProfilerStep*:exit")
        assert [*by_name(ask(capture, between=pair, by=("name",), policy="next"))] == [
            "ProfilerStep#*"
        ]
        assert {each["name"] for each in ask(capture, tree=True)["tree"]} == {*rows}
        assert dict(query(capture, "SELECT row_name, count(*) FROM spans GROUP BY 1").rows) == rows


def test_summaries_share_a_row_too():
    figures = {"begun": 1, "count": 1, "total_ns": 1, "min_ns": 1, "max_ns": 1, "histogram": []}
    summaries = [Summary(kind="span", name=f"step {at}", **figures) for at in range(4)]
    assert {each.name for each in under_row_names(summaries, [])} == {"step *"}
