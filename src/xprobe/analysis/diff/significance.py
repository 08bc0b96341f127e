"""Computes how far two sets of latencies can differ by chance alone."""

import math
from functools import lru_cache
from itertools import accumulate
from statistics import NormalDist

# Fewer latencies than this say too little about their own spread.
FEWEST_INSTANCES = 5


@lru_cache(1 << 12)
def matching_ranks(base_count: int, base_rank: int, new_count: int, risk: float) -> tuple[int, int]:
    """Returns the two new ranks between which the base's `base_rank`-th latency should fall.

    If nothing had changed, it would fall there with probability 1 - `risk`. The number of new
    latencies below it is then beta-binomial, whatever their distribution. A rank outside
    1..`new_count` is no bound.
    """
    a, b, n = base_rank, base_count - base_rank + 1, new_count
    mean = n * a / (a + b)
    spread = math.sqrt(n * a * b * (a + b + n) / ((a + b) ** 2 * (a + b + 1)))
    counts = range(max(int(mean - 30 * spread) - 30, 0), min(int(mean + 30 * spread) + 30, n) + 1)
    weights = [
        math.lgamma(x + a) - math.lgamma(x + 1) + math.lgamma(n - x + b) - math.lgamma(n - x + 1)
        for x in counts
    ]
    peak = max(weights)
    masses = [math.exp(weight - peak) for weight in weights]
    tail = sum(masses) * risk / 2
    too_few = sum(mass <= tail for mass in accumulate(masses))
    too_many = sum(mass <= tail for mass in accumulate(reversed(masses)))
    return counts[too_few], counts[-1 - too_many] + 1


def margin(base: tuple[int, float], new: tuple[int, float], risk: float) -> float | None:
    """Returns half the width of Welch's interval for a difference.

    `base` and `new` are each a count, and the variance of the figure that is compared.
    """
    if min(base[0], new[0]) < FEWEST_INSTANCES:
        return None
    variance = base[1] + new[1]
    if not variance:
        return 0.0
    freedom = variance**2 / sum(own**2 / (count - 1) for count, own in (base, new))
    return _students_quantile(freedom, risk) * math.sqrt(variance)


def margin_by_base(base_count: int, variance: float, new_count: int, risk: float) -> float | None:
    """Returns how far apart two means could be, if the new latencies were drawn like the base's."""
    if min(base_count, new_count) < FEWEST_INSTANCES:
        return None
    error = math.sqrt(variance * (1 / base_count + 1 / new_count))
    return _students_quantile(base_count - 1, risk) * error


def _students_quantile(freedom: float, risk: float) -> float:
    """Approximates a quantile of Student's t from the normal's. It errs wide for small counts."""
    z = NormalDist().inv_cdf(1 - risk / 2)
    return math.sqrt(freedom * math.expm1(z**2 / (freedom - 1)))
