-- Gives each end the latest start that is still open on its stack, which lies within one process.
-- Counting up at each start and down at each end gives a start and its end the same level, and
-- nothing else on that level lies between them.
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
        lead(struct_pack(group_id, tid, ts_ns, line, outcome := outcome_of(kind, phase, attrs)))
            OVER same_level AS next,
        lag(is_start) OVER same_level AS follows_start
    FROM levelled
    WINDOW same_level AS (PARTITION BY {stack}, level ORDER BY ts_ns, seq, line, is_start)
)
-- A row is either a start, with its end if it has one, or an end that has no start.
SELECT
    if(is_start, group_id, NULL) AS start_group,
    if(is_start, pid, NULL) AS start_pid,
    if(is_start, tid, NULL) AS start_tid,
    if(is_start, ts_ns, NULL) AS start_ns,
    if(is_start, line, NULL) AS start_line,
    if(is_start, next.group_id, group_id) AS end_group,
    if(end_group IS NULL, NULL, pid) AS end_pid,
    if(is_start, next.tid, tid) AS end_tid,
    if(is_start, next.ts_ns, ts_ns) AS end_ns,
    if(is_start, next.line, line) AS end_line,
    {key} AS key,
    coalesce(if(is_start, next.outcome, 0), 0) AS outcome
FROM neighboured
WHERE is_start OR follows_start IS NULL
