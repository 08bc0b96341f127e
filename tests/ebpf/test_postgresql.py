"""Records the queries of Debian's own PostgreSQL, by its USDT probes."""

import pytest

pytestmark = pytest.mark.privileged


def test_the_slowest_query_is_shown_with_its_text(postgresql, background):
    probe = "usdt:postgres:postgresql:query__"
    options = ["--from", f"{probe}start", "--to", f"{probe}done", "--value", "query=str(arg0)"]
    tracer = background("measure", "--json", "--pid", postgresql.pid, "--children", *options)
    quick = [f"SELECT {number}" for number in range(23)]
    slow = "SELECT pg_sleep(1), 'naïve \"quoted\"'"
    assert postgresql.run(*quick[:11], slow)
    assert postgresql.run(*quick[11:])
    (measurement,) = tracer.stop().result()["measurements"]
    assert measurement["count"] == 24
    assert measurement["slowest"][0]["values"] == {"query": slow}
    assert measurement["slowest"][0]["latency_ns"] >= 10**9
