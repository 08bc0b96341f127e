SELECT number, rank, latency_ns
FROM (
    SELECT number, latency_ns, row_number() OVER (PARTITION BY number ORDER BY latency_ns) AS rank
    FROM measured
    JOIN (SELECT number, measurement FROM figures) USING (measurement)
    WHERE latency_ns IS NOT NULL
)
SEMI JOIN wanted_ranks USING (number, rank)
