-- Selects the latencies that have the wanted ranks within their measurements.
SELECT number, rank, latency_ns
FROM (
    SELECT number, latency_ns, row_number() OVER (PARTITION BY number ORDER BY latency_ns) AS rank
    FROM {instances}
    WHERE latency_ns IS NOT NULL
)
SEMI JOIN {wanted} USING (number, rank)
