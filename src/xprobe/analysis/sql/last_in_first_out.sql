-- Counting up at each start and down at each end gives a start and its end the same level, and
-- nothing else on that level lies between them.
INSERT INTO samples
WITH levelled AS (
    SELECT
        *,
        (NOT is_start)::INTEGER + sum(CASE WHEN is_start THEN 1 ELSE -1 END) OVER (
            PARTITION BY {stack} ORDER BY ts_ns, seq, line, is_start ROWS UNBOUNDED PRECEDING
        ) AS level
    FROM ({events})
),
neighboured AS (
    SELECT
        *,
        lead(
            struct_pack(
                shape, ts_ns, failed := has_failed(kind, attrs), tail := is_tail_call(kind, attrs)
            )
        ) OVER same_level AS following,
        lag(is_start) OVER same_level AS follows_start
    FROM levelled
    WINDOW same_level AS (PARTITION BY {stack}, level ORDER BY ts_ns, seq, line, is_start)
)
SELECT
    shape, following.shape, pid, tid, ts_ns, following.ts_ns, false,
    coalesce(following.failed, false), coalesce(following.tail, false)
FROM neighboured
WHERE is_start
UNION ALL
SELECT NULL, shape, pid, tid, NULL, ts_ns, false, false, false
FROM neighboured
WHERE NOT is_start AND follows_start IS NULL
