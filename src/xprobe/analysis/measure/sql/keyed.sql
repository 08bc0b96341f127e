-- Selects the pairs to measure, each with its latency and the key of the measurement that it is in.
-- --min-duration keeps the unmatched events, which have no latency to compare.
SELECT pairs.*, end_ns - start_ns AS latency_ns, {key} AS measurement
FROM {pairs} AS pairs
JOIN {bases} AS bases ON bases.group_id = coalesce(start_group, end_group)
{joins}
WHERE coalesce(end_ns - start_ns >= {min_duration_ns}, true)
