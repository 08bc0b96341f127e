-- Gives each span a depth: how many other whole spans are open on its thread when it begins.
-- A span is open from its start up to, and not at, its end. Of two that start together, the longer
-- is the outer.
WITH threaded AS (
    SELECT
        pairs.*, source, is_off_thread(outcome, tid, kind, device) AS off_thread,
        coalesce(end_ns > start_ns AND NOT off_thread, false)::INTEGER AS opens
    FROM {pairs} AS pairs
    JOIN {groups} ON group_id = coalesce(start_group, end_group)
),
steps AS (
    SELECT *, coalesce(start_ns, end_ns) AS at_ns, opens AS step, true AS is_span FROM threaded
    UNION ALL
    SELECT *, end_ns, -1, false FROM threaded WHERE opens = 1
)
SELECT
    * EXCLUDE (source, off_thread, opens, at_ns, step, is_span),
    if(off_thread, 0, sum(step) OVER (
        PARTITION BY source, pid, tid ORDER BY at_ns, is_span, end_ns DESC, start_line
        ROWS UNBOUNDED PRECEDING
    ) - opens)::BIGINT AS depth
FROM steps
QUALIFY is_span
