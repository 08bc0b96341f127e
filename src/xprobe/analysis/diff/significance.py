"""How far two samples of latencies can differ by chance alone."""

import math
from functools import lru_cache
from itertools import accumulate
from statistics import NormalDist

# Below this, a sample says too little about its own spread.
FEWEST_SAMPLES = 5


@lru_cache(1 << 12)
def matching_ranks(base_count: int, base_rank: int, new_count: int, risk: float) -> tuple[int, int]:
    """The ranks in the new sample between which the base's `base_rank`-th value would fall, with
    probability 1 - `risk`, if nothing had changed. A rank outside 1..`new_count` is no bound.

    The number of new values below it is then beta-binomial, whatever the distribution.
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
    """Half the width of Welch's interval for a difference. Each side is a count and a variance."""
    if min(base[0], new[0]) < FEWEST_SAMPLES:
        return None
    variance = base[1] + new[1]
    if not variance:
        return 0.0
    freedom = variance**2 / sum(each**2 / (count - 1) for count, each in (base, new))
    return _students_quantile(freedom, risk) * math.sqrt(variance)


def margin_by_base(base_count: int, variance: float, new_count: int, risk: float) -> float | None:
    """How far apart two means could be, if the new samples were drawn as the base's were."""
    if min(base_count, new_count) < FEWEST_SAMPLES:
        return None
    error = math.sqrt(variance * (1 / base_count + 1 / new_count))
    return _students_quantile(base_count - 1, risk) * error


def _students_quantile(freedom: float, risk: float) -> float:
    """From the normal's, by an approximation that errs wide for small samples."""
    z = NormalDist().inv_cdf(1 - risk / 2)
    return math.sqrt(freedom * math.expm1(z**2 / (freedom - 1)))
