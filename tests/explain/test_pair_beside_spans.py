"""Records a pair together with spans, with values and a condition, and reads that back."""

import pytest

from support import measure, xprobe

pytestmark = pytest.mark.privileged

PAIR = "uprobe:valued:leaf:entry -> usdt:valued:valued:job"


def counts(rows, count=lambda row: row["count"]):
    return {(row["name"], row["values"]["word"]): count(row) for row in rows}


def test_a_pair_and_spans_are_explained_measured_and_compared(build, start, background, capture):
    target = start(build("valued.c"), "functions")
    flags = ["--from", "uprobe:valued:leaf:entry", "--to", "usdt:valued:valued:job"]
    flags += ["-e", "uprobe:valued:leaf", "--value", "word=str(arg1)", "--value", "triple=ret"]
    flags += ["--where", "word ~ ET", "--by", "word", "--slowest", 20]
    tracer = background("explain", "--json", "--pid", target.pid, "-o", capture, *flags)
    assert target.finish() == 53
    result = tracer.wait().result()
    expected = {(PAIR, "GET"): 14, (PAIR, "SET"): 13, ("leaf", "GET"): 14, ("leaf", "SET"): 13}
    assert counts(result["measurements"]) == expected
    assert result["capture"]["left_out"] == 2 * 26
    for row in result["measurements"]:
        rounds = range(("GET", "SET").index(row["values"]["word"]), 53, 4)
        triples = sorted(instance["values"]["triple"] for instance in row["slowest"])
        assert triples == [3 * (number - 7) for number in rounds]
        assert sum(row["typical_ns"].values()) == row["latency_ns"]["p50"]

    # The header brings back the pair, the spans and the condition.
    assert counts(measure(capture, "--by", "word")["measurements"]) == expected
    changes = xprobe("diff", capture, capture, "--by", "word", "--json").result()["changes"]
    assert counts(changes, lambda row: row["count"]["new"]) == expected
