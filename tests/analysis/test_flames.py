"""The call tree of spans, in `--tree` and in each format of flame graph."""

import json
from collections import Counter

from hypothesis import strategies as st

from xprobe.analysis.profiles.flames import MOST_FRAMES
from xprobe.analysis.report.flames import flame_graphs
from xprobe.render.exports import folded, speedscope

from captures import ask, given_in_tiers, measure_bytes, opened, span, whole


def in_every_view(records):
    """Returns each path's self time, on which all four must agree, and the warnings' codes."""
    with opened(whole(records)) as capture:
        lines = b"".join(folded.chunks(capture)).decode().splitlines()
        document = json.loads(b"".join(speedscope.chunks(capture)))
        (graph,) = flame_graphs(capture)
        codes = {each.code for each in capture.warnings}
    weights = {
        tuple(path.split(";")): int(ns) for path, _, ns in (e.rpartition(" ") for e in lines)
    }
    (profile,), frames = document["profiles"], document["shared"]["frames"]
    stacks = (tuple(frames[at]["name"] for at in each) for each in profile["samples"])
    assert dict(zip(stacks, profile["weights"], strict=True)) == weights
    paths = []
    for parent, name, *_ in graph.nodes:
        paths.append(() if parent is None else (*paths[parent], name))
    drawn = {path: node[4] for path, node in zip(paths, graph.nodes, strict=True) if node[4]}
    assert (drawn, graph.nodes[0][3]) == (weights, sum(weights.values()))
    return weights, codes


def test_a_span_is_not_added_to_parents_that_it_outlives():
    records = [*span(0, 900, "main"), *span(10, 50, "step"), *span(20, 30, "enter")]
    records += [*span(40, 700, "annotation"), *span(100, 500, "forward")]
    weights, codes = in_every_view(records)
    assert weights == {
        ("main",): 350,
        ("main", "step"): 20,
        ("main", "step", "enter"): 30,
        ("main", "forward"): 500,
        ("annotation",): 700,
    }
    assert codes == {"OVERLAPPING_SPANS"}


def test_it_still_encloses_what_nothing_else_does():
    weights, _ = in_every_view([*span(0, 10, "a"), *span(6, 20, "b"), *span(12, 3, "c")])
    assert weights == {("a",): 10, ("b",): 17, ("b", "c"): 3}


def test_a_rounded_end_stays_in_its_parent():
    weights, codes = in_every_view([*span(0, 9000, "outer"), *span(4000, 6000, "inner")])
    assert (weights, codes) == ({("outer",): 4000, ("outer", "inner"): 5000}, set())


@given_in_tiers(
    st.lists(st.tuples(st.integers(0, 40), st.integers(1, 40)), min_size=1, max_size=12),
    examples=10,
)
def test_each_span_is_as_wide_as_in_the_table(drawn):
    records = [each for at, times in enumerate(drawn) for each in span(*times, f"f{at}")]
    widths = Counter()
    for path, ns in in_every_view(records)[0].items():
        widths.update(dict.fromkeys(path, ns))
    assert widths == {f"f{at}": length for at, (_, length) in enumerate(drawn)}


def test_numbered_names_are_one_node_and_a_full_name_selects_one():
    records = []
    for at in range(3):
        records += [*span(100 * at, 50 + at, f"ProfilerStep#{at}"), *span(100 * at, 7, "load")]
    weights, _ = in_every_view(records)
    assert weights == {("ProfilerStep#*",): 132, ("ProfilerStep#*", "load"): 21}
    with opened(whole(records)) as capture:
        assert [each["count"] for each in ask(capture, tree=True)["tree"]] == [3, 3]
        one = ask(capture, "span:ProfilerStep#2", tree=True)["tree"]
    assert [(each["count"], each["total_ns"]) for each in one] == [(1, 52), (1, 7)]


def test_very_deep_stacks_are_flattened_and_keep_their_totals():
    depth = MOST_FRAMES + 237
    records = [
        each for at in range(depth) for each in span(at, 2 * (depth - at), "recurse", span_id=at)
    ]
    records += span(depth, 1, "leaf", span_id=depth)
    weights, codes = in_every_view(records)
    deepest = ("recurse",) * MOST_FRAMES + ("[deeper]",)
    assert (weights[*deepest, "recurse"], weights[*deepest, "leaf"]) == (2 * 237 - 1, 1)
    assert (sum(weights.values()), len(weights)) == (2 * depth, MOST_FRAMES + 2)
    assert codes == {"DEEP_STACKS"}
    assert measure_bytes(whole(records), tree=True)["tree"][-1]["depth"] == depth
