"""Lists the match policies. __init__.py has the steps for adding one."""

from collections.abc import Callable
from dataclasses import dataclass

from xprobe.analysis.pairing.policies import Confidence, Policy
from xprobe.analysis.pairing.policies.exact import pair_exactly
from xprobe.analysis.pairing.policies.key import pair_by_key
from xprobe.analysis.pairing.policies.nearest import pair_nearest
from xprobe.analysis.pairing.policies.queues import pair_first_after, pair_next, pair_stream_order
from xprobe.analysis.pairing.policies.stack_nested import pair_stack_nested
from xprobe.analysis.pairing.sides import Paired, Sides


@dataclass(frozen=True)
class MatchPolicy:
    """Holds the function that pairs by a policy, and how far its pairs can be trusted."""

    pair: Callable[[Sides], Paired]
    confidence: Confidence


POLICIES: dict[Policy, MatchPolicy] = {
    "exact": MatchPolicy(pair_exactly, "exact"),
    "key": MatchPolicy(pair_by_key, "exact"),
    "stack-nested": MatchPolicy(pair_stack_nested, "high"),
    "stream-order": MatchPolicy(pair_stream_order, "high"),
    "first-after": MatchPolicy(pair_first_after, "heuristic"),
    "nearest": MatchPolicy(pair_nearest, "heuristic"),
    "next": MatchPolicy(pair_next, "heuristic"),
}
