-- Counts latencies in eight buckets for each power of two, as the kernel does under --aggregate.
SELECT (latency_ns // width) * width AS from_ns, width, count(*)
FROM (
    SELECT latency_ns, 1::BIGINT << greatest(floor(log2(latency_ns + 0.5))::INTEGER - 3, 0) AS width
    FROM {keyed}
    WHERE latency_ns >= 0
)
GROUP BY ALL
ORDER BY from_ns
