"""The matcher that runs in a target finds what `re.search` does."""

import random
import re

import pytest

from xprobe.collectors.injected.options import PythonOptions
from xprobe.selectors.linear_regex import LinearRegex, Unsupported

# With the Kelvin sign and a long s, which fold to ASCII letters, and a digit that is not ASCII.
ALPHABET = "aabbkKs_1.:\n é\u212a\u017f\u0663\U0001d44e"
ATOMS = [
    *"aabbkS_:é.",
    *[
        r"\.",
        r"\n",
        r"\w",
        r"\W",
        r"\d",
        r"\s",
        r"\S",
        r"[ab]",
        r"[^a]",
        r"[j-t]",
        r"[^\W_]",
        r"\U0001d44e",
    ],
]
ANCHORS = [r"^", r"$", r"\A", r"\Z", r"\b", r"\B", r"(?!)", r"(?:)"]
REPEATS = ["*", "+", "?", "*?", "+?", "??", "{2}", "{0}", "{,2}", "{1,3}", "{2,}", "{1,2}?"]
GROUPS = ["(", "(?:", "(?=", "(?!", "(?i:", "(?-i:", "(?s:", "(?m:", "(?a:"]


def random_pattern(choose, depth):
    def inner():
        return random_pattern(choose, depth - 1)

    if not depth:
        return choose(ATOMS * 2 + ANCHORS)
    return choose(
        [
            inner,
            lambda: inner() + inner(),
            lambda: inner() + inner() + inner(),
            lambda: f"(?:{inner()}|{inner()})",
            lambda: f"(?:{inner()}){choose(REPEATS)}",
            lambda: f"{choose(GROUPS)}{inner()})",
            lambda: f"(?<{choose('=!')}{choose(ATOMS)}(?={inner()}){choose(ATOMS + ANCHORS)})",
        ]
    )()


def test_random_patterns_find_what_re_does():
    generator = random.Random(1237)
    found = 0
    for _ in range(500):
        flags = generator.choice(["", "", "", "(?i)", "(?m)", "(?s)", "(?ai)"])
        pattern = flags + random_pattern(generator.choice, generator.randint(1, 4))
        regex, expected = LinearRegex([pattern]), re.compile(pattern)
        for _ in range(12):
            name = "".join(generator.choices(ALPHABET, k=generator.randint(1, 7)))
            # `search` skips ahead by the first class, and misreads a group's (?a:) as it does so.
            is_found = any(expected.match(name, start) for start in range(len(name) + 1))
            assert regex.is_found(name) == is_found, (pattern, name)
            found += is_found
    assert 1500 < found < 4500


def test_each_pattern_keeps_its_own_flags():
    options = PythonOptions(include=["(?i)^APP:", "(?x) : get $"], exclude=["(?<=:)_", "^tool:"])
    names = "app:run", "lib:get", "lib:GET", "app:_hidden"
    assert [options.admits(each, None) for each in names] == [True, True, False, False]
    assert options.admits("__main__:run", "app")
    assert not options.admits("__main__:get", "tool")


def test_the_largest_program_runs_on_the_longest_name():
    regex = LinearRegex([r"(?:\w?){2046}!"])
    assert regex.is_found("a" * 1022 + "!")
    assert not regex.is_found("a" * 1023 + "!")
    assert LinearRegex(["a\ufffd$"]).is_found("a" * 1022 + "é")
    assert LinearRegex(["(?:(?:){4000000000}){4000000000}a"]).is_found("a")


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        (r"(a)\1", "back-reference"),
        (r"(a)?(?(1)b|c)", "conditional"),
        (r"(?>a|ab)c", "atomic group"),
        (r"a*+", "possessive"),
        (r"a{4095}", "4,096 steps"),
        (r"a{,4000000000}", "4,096 steps"),
        ("".join(f"(?!{number})" for number in range(64)), "63 different look-arounds"),
    ],
    ids=lambda text: text[:20],
)
def test_what_cannot_be_linear_is_refused(pattern, reason):
    with pytest.raises(Unsupported, match=reason):
        LinearRegex([pattern])
