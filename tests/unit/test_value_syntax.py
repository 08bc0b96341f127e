import pytest

from xprobe.errors import XprobeError
from xprobe.values import Value, parse_condition, parse_value
from xprobe.values.expressions import (
    Cast,
    Dereference,
    Item,
    Length,
    Member,
    Name,
    Offset,
    String,
    parse_expression,
)

ARG0 = Name("arg0")


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("*(arg0 + 0x10)", Dereference(Offset(ARG0, 16))),
        ("*arg0 - 8", Offset(Dereference(ARG0), -8)),
        ("i32(**arg0)", Cast(Dereference(Dereference(ARG0)), 4, is_signed=True)),
        ("str(arg0, u8(ret))", String(ARG0, Cast(Name("ret"), 1, is_signed=False))),
        ("job->at.line", Member(Member(Name("job"), "at", has_arrow=True), "line")),
        ("len(rows[-1]['a b'])", Length(Item(Item(Name("rows"), -1), "a b"))),
    ],
)
def test_expressions(text, tree):
    assert parse_expression(text) == tree


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("size", "NAME=EXPR"),
        ("a b=arg0", "NAME=EXPR"),
        ("v=", "a name was expected"),
        ("v=job-", "the shell"),
        ("v=strr(arg0)", "Did you mean str?"),
        ("v=str(arg0", "')' was expected"),
        ("v=arg0 arg1", "its end was expected"),
        ("v=scope[path]", "a quoted key"),
        ("v=arg0 + 99999999999999999999", "64 bits"),
        ("v=" + "(" * 10_000, "more than 100"),
    ],
    ids=lambda text: text[:20],
)
def test_malformed_values(text, said):
    with pytest.raises(XprobeError) as raised:
        parse_value(text)
    assert raised.value.exit_status == 2
    assert said in " ".join([raised.value.message, *raised.value.hints])


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("job.id", {"function", "python"}),
        ("job->id", {"function"}),
        ("len(x)", {"python"}),
        ('scope["path"]', {"python"}),
        ('attrs["Input Dims"][0]', set()),
    ],
)
def test_the_form_of_a_value_decides_who_reads_it(text, kinds):
    value = Value.unnamed(text)
    assert {kind for kind in ("function", "python", "nvtx") if value.suits(kind)} == kinds


@pytest.mark.parametrize(
    ("text", "passing", "failing"),
    [
        ("n > 9", [10, 9.5, 2**64 - 1], [9, "10", None, [10]]),
        ("n==0x10", [16, 16.0], [17, None]),
        ("status == 200", [200, "200"], [201]),
        ('status == "200"', ["200"], [200]),
        ("cmd != GET", ["SET", 1], ["GET", None]),
        ("cmd == null", [None], ["null", 0]),
        ("cmd != null", ["", 0], [None]),
        ("shape == [2, 3]", [[2, 3]], [[3, 2]]),
        (r"shape ~ ^\[2,", [[2, 3]], [[3, 2], None]),
        ("job->name < 'b'", ["a"], ["b", 1]),
        ('attrs["a<b"] == a == b', ["a == b"], ["a"]),
    ],
)
def test_conditions(text, passing, failing):
    holds = parse_condition(text).holds
    assert [value for value in passing + failing if holds(value)] == passing


@pytest.mark.parametrize(
    "text", ["n", "n = 1", "n ==", "== 1", "n === 1", "n <=", "n ~ (", "n<[1]"]
)
def test_malformed_conditions(text):
    with pytest.raises(XprobeError) as raised:
        parse_condition(text)
    assert raised.value.exit_status == 2
