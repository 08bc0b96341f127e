-- Selects the samples of threads that lie in the stretches, which on one lane do not overlap.
SELECT sampler, samples.source, samples.pid, tid, ts_ns, stack, weight_ns
FROM (SELECT *, {lane} AS lane FROM {samples} WHERE sampler IN ('cpu', 'wait', 'wake')) AS samples
ASOF JOIN {stretches} AS stretches
    ON stretches.source = samples.source AND stretches.pid = samples.pid
    AND stretches.lane = samples.lane AND ts_ns >= from_ns
WHERE ts_ns <= to_ns
ORDER BY ts_ns
