"""Holds the match policies: the ways in which `--from` can be paired with `--to`.

To add one:

1. Write a function from `Sides` to `Paired` in a module of this folder, with its query in sql/.
   stack_nested.py is the shortest example.
2. Give it a row in table.py. Add its name to `Policy` below, and to `--match` in cli/flags.py.
3. If it should apply without `--match`, try it in `_pair_as_settled` of ../choice.py, and
   predict it in `expected_policy` below.
4. Run `just schemas`, since the schemas of results list the policies, and add a row to the table in
   docs/selectors.md.

This module looks only at selectors. `trace` imports it, so it must not import DuckDB.
"""

from typing import Literal, get_args

from xprobe.errors import Code, XprobeError, usage_error
from xprobe.kinds import KERNEL_KINDS
from xprobe.selectors import PairKey, Query, Selector
from xprobe.text import close_names, did_you_mean

Policy = Literal["exact", "key", "stack-nested", "stream-order", "first-after", "nearest", "next"]
Confidence = Literal["exact", "high", "heuristic"]

# The kernel's probes see no CUDA call, so their events have no correlation id or stream.
_UNCORRELATED_KINDS = set(KERNEL_KINDS)
_LEAVE_OUT = "Leave --match out, to pair them as the capture settles it."


def parse_policy(text: str) -> Policy:
    policies: tuple[Policy, ...] = get_args(Policy)
    for policy in policies:
        if text == policy:
            return policy
    raise XprobeError(
        Code.INVALID_CORRELATION_POLICY,
        f"{text!r} is not a match policy.",
        [*did_you_mean(close_names(text, policies)), f"Use one of {', '.join(policies)}."],
    )


def expected_policy(query: Query, match: str | None) -> Policy:
    """Returns the first policy that a recording would be tried with, going by its selectors alone.

    Raises if the policy that `--match` names cannot fit those selectors.
    """
    policy = None if match is None else parse_policy(match)
    if not query.pair:
        return "exact"
    if pairs_by_key(query.key, policy):
        return "key"
    start, end = query.pair
    same_name = start.name.matches(end.name.text) or end.name.matches(start.name.text)
    is_one_span = same_name and are_opposite_ends(start, end)
    if is_one_span or (are_span_and_work(start, end) and policy != "stream-order"):
        return policy or "exact"
    # A plug-in's events may carry correlation ids; that is not known until they are recorded.
    if policy == "exact" and {start.kind, end.kind} & _UNCORRELATED_KINDS:
        raise not_exact(start, end)
    if policy == "stream-order" and {start.kind, end.kind} & _UNCORRELATED_KINDS:
        raise no_streams(start, end)
    if policy:
        return policy
    if start.is_gpu_work and end.is_gpu_work:
        return "stream-order"
    if start.is_gpu_work or end.is_gpu_work:
        return "exact" if "gpu_api" in (start.kind, end.kind) else "first-after"
    return "stack-nested"


def pairs_by_key(key: PairKey | None, policy: Policy | None) -> bool:
    """Says whether the policy is `key`. Raises if `--key` and `--match` disagree about that."""
    if key and policy not in (None, "key"):
        raise XprobeError(
            Code.INVALID_CORRELATION_POLICY,
            f"--key pairs by equal values, and --match {policy} pairs in another way.",
            ["Leave one of them out."],
        )
    if policy == "key" and not key:
        raise XprobeError(
            Code.INVALID_CORRELATION_POLICY,
            "--match key needs a key.",
            ["Name a value that a start and its end share, as in --key arg0 or --key request.id."],
        )
    return key is not None


def are_span_and_work(start: Selector, end: Selector) -> bool:
    """Says whether one selector takes host spans and the other GPU work, in either order."""
    return (start.is_host_span and end.is_gpu_work) or (start.is_gpu_work and end.is_host_span)


def are_opposite_ends(start: Selector, end: Selector) -> bool:
    """Says whether the selectors take the begins and the ends of one kind of span."""
    return start.kind == end.kind and (start.boundary, end.boundary) == ("begin", "end")


def key_without_pair() -> XprobeError:
    """Returns the error for `--key` where there is nothing to pair."""
    return usage_error("--key pairs --from with --to.", "Add --from and --to.")


def not_exact(start: Selector, end: Selector) -> XprobeError:
    """Returns the error for `--match exact` on events that share no id."""
    return XprobeError(
        Code.INVALID_CORRELATION_POLICY,
        f"{start.text} and {end.text} are not the two ends of one span and share no correlation "
        "id, so they cannot be matched exactly.",
        [_LEAVE_OUT],
    )


def no_streams(start: Selector, end: Selector) -> XprobeError:
    """Returns the error for `--match stream-order` on events that are not on streams."""
    return XprobeError(
        Code.INVALID_CORRELATION_POLICY,
        f"stream-order pairs GPU work, and {start.text} and {end.text} are not both on streams.",
        [_LEAVE_OUT],
    )
