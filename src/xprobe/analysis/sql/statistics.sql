-- With decimal fractions, quantile_disc is the exact nearest rank.
SELECT
    measurement,
    count(latency_ns),
    count(*) FILTER (end_ns IS NULL),
    count(*) FILTER (start_ns IS NULL),
    count(*) FILTER (ambiguous),
    count(*) FILTER (latency_ns < 0),
    count(latency_ns) FILTER (failed),
    count(latency_ns) FILTER (tail_call),
    coalesce(sum(latency_ns), 0),
    min(latency_ns),
    quantile_disc(latency_ns, [{quantiles}]),
    max(latency_ns, {slowest})
FROM measured
GROUP BY measurement
