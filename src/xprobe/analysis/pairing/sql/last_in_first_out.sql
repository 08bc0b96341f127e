-- Counting up at each start and down at each end gives a start and its end the same level, and
-- nothing else on that level lies between them.
INSERT INTO samples
WITH levelled AS (
    SELECT
        *,
        (NOT is_start)::INTEGER + sum(if(is_start, 1, -1)) OVER (
            PARTITION BY {stack} ORDER BY ts_ns, seq, line, is_start ROWS UNBOUNDED PRECEDING
        ) AS level
    FROM ({events})
),
neighboured AS (
    SELECT
        *,
        lead(struct_pack(shape, ts_ns, line, outcome := outcome_of(kind, phase, attrs)))
            OVER same_level AS next,
        lag(is_start) OVER same_level AS follows_start
    FROM levelled
    WINDOW same_level AS (PARTITION BY {stack}, level ORDER BY ts_ns, seq, line, is_start)
)
SELECT
    if(is_start, shape, NULL), if(is_start, next.shape, shape), pid, tid,
    if(is_start, ts_ns, NULL), if(is_start, next.ts_ns, ts_ns),
    false, coalesce(if(is_start, next.outcome, 0), 0)
    {lines}
FROM neighboured
WHERE is_start OR follows_start IS NULL
