-- Counts each measurement's latencies in buckets of equal width in asinh(nanoseconds).
-- asinh is a logarithm that also takes zero and negative latencies.
SELECT place, least(floor({buckets} * coalesce(above / nullif(whole, 0), 0))::INTEGER, {buckets} - 1), count(*)
FROM (
    SELECT
        place,
        asinh(latency_ns) - asinh(least_ns) AS above,
        asinh(most_ns) - asinh(least_ns) AS whole
    FROM {latencies}
)
GROUP BY ALL
