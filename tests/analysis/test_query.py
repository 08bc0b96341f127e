import pytest

from xprobe.analysis.query import query
from xprobe.errors import XprobeError

from captures import event, opened, span, whole
from support import xprobe

EVENTS = [
    {"kind": "process", "pid": 1, "rank": 4},
    *span(2**62, 100, "outer", attrs={"rows": 7}),
    *span(2**62 + 1, 3, "inner"),
    event("begin", 0, "unfinished"),
]


def rows(sql):
    with opened(whole(EVENTS)) as capture:
        return query(capture, sql).rows


def test_views():
    assert rows("SELECT count(*), max(ts_ns), min(rank) FROM events") == [[5, 2**62 + 100, 4]]
    assert rows("SELECT name, duration_ns, depth, attrs FROM spans ORDER BY start_ns") == [
        ["outer", 100, 0, {"rows": 7}],
        ["inner", 3, 1, None],
    ]


@pytest.mark.parametrize("view", ["events", "spans"])
def test_every_column_is_documented(view, request):
    page = (request.config.rootpath / "docs/query.md").read_text().partition(f"## `{view}`")[2]
    section = page.partition("\n## ")[0]
    assert [name for name, *_ in rows(f"DESCRIBE {view}") if f"`{name}`" not in section] == []


def test_values_that_json_lacks_become_text():
    assert rows("SELECT 'nan'::DOUBLE, 1.50, '\\xff'::BLOB, now() IS NULL, DATE '2020-01-02'") == [
        ["nan", "1.50", "\\xFF", False, "2020-01-02"]
    ]


@pytest.mark.parametrize(
    "sql",
    ["SELEC 1", "SELECT nmae FROM spans", "", "INSTALL httpfs", "FROM read_text('/etc/passwd')"],
)
def test_bad_or_forbidden_sql_is_a_clear_error(sql):
    with pytest.raises(XprobeError) as raised:
        rows(sql)
    assert (raised.value.code, raised.value.exit_status) == ("INVALID_QUERY", 2)


def test_the_command(capture):
    capture.write_bytes(whole(EVENTS))
    sql = 'SELECT name AS "[b]", duration_ns FROM spans ORDER BY 2'
    result = xprobe("query", "--json", capture, "--sql", sql).result()
    assert (result["columns"], result["rows"]) == (
        ["[b]", "duration_ns"],
        [["inner", 3], ["outer", 100]],
    )
    assert xprobe("query", capture, "--sql", sql).stdout.split()[:2] == ["[b]", "duration_ns"]
