"""Sites that several functions share, and the hits that are counted inside a span."""

import pytest

from support import by_name, counts, measure, records, selecting, slow

pytestmark = pytest.mark.privileged

SHARING = selecting(
    *(f"uprobe:shared_tails:{name}" for name in ("handle_*", "link_*", "bystander"))
)
INSIDE = selecting("usdt:shared_tails:shared_tails:step", "syscall:getppid")
CALLS = {
    "handle_aa": 37,
    "handle_dd": 37,
    "link_a": 37,
    "link_b": 37,
    "link_c": 74,
    "bystander": 37,
}
# Each call of `reply` hits its start and its return, once each, for all 16 handlers.
HITS = {
    "handle_aa": 1 + 2 + 1 + 2,  # its entry, a call, its jump, and the call that ends it
    "link_a": 3 + 3 + 2,  # three entries, three jumps, and `reply`
    "bystander": 2 + 2 + 1 + 2,  # its own, `reply`, the USDT probe and the syscall
}


def hits_of(result):
    return {name: by_name(result)[name]["probe_hits"] for name in HITS}


def test_a_shared_site_is_hit_once_and_every_hit_is_counted(build, start, measured, capture):
    result, _ = measured(start(build("shared_tails.c")), *SHARING, *INSIDE)
    assert counts(result) == {name: (n, 0, 0) for name, n in (CALLS | {"getppid": 37}).items()}
    assert hits_of(result) == HITS
    own = {each["name"]: each["probe_cost_ns"] for each in records(capture)[0]["probes"]}
    inside = own["bystander"] + own["step"] + own["getppid"]
    assert by_name(result)["bystander"]["probe_cost_ns"] > inside
    assert by_name(result)["link_c"]["probe_cost_ns"] < by_name(result)["link_a"]["probe_cost_ns"]

    pair = [
        "--from",
        "uprobe:shared_tails:handle_aa:entry",
        "--to",
        "uprobe:shared_tails:handle_dd:entry",
    ]
    (between,) = measure(capture, *pair)["measurements"]
    assert between["probe_hits"] == HITS["handle_aa"] + 1


@pytest.mark.parametrize(
    "how", [["--aggregate"], slow(["--min-duration", "1ns"])], ids=lambda how: how[0]
)
def test_hits_are_counted_where_their_events_are_not_kept(build, start, measured, how):
    result, _ = measured(start(build("shared_tails.c")), *SHARING, *INSIDE[2:], *how)
    assert hits_of(result) == HITS | {"bystander": HITS["bystander"] - 1}
