-- Pairs events that have the same correlation id. Of the placeholders `single` and `many`, one is
-- "starts" and the other "ends".
-- An id should be on one event of the single side. Where it is on several, each takes the events of
-- the other side from its own time up to the next one's, and those pairs are ambiguous.
WITH shares AS (
    SELECT *, lag(ts_ns) OVER same_id AS previous_ns, lead(ts_ns) OVER same_id AS next_ns
    FROM ({single_events})
    WINDOW same_id AS (PARTITION BY source, pid, correlation_id ORDER BY ts_ns, tid, group_id)
)
SELECT
    starts.group_id AS start_group, starts.pid AS start_pid, starts.tid AS start_tid,
    starts.ts_ns AS start_ns, starts.line AS start_line,
    ends.group_id AS end_group, ends.pid AS end_pid, ends.tid AS end_tid,
    ends.ts_ns AS end_ns, ends.line AS end_line,
    nullif(coalesce(starts.correlation_id, ends.correlation_id), 0) AS key,
    start_ns IS NOT NULL AND end_ns IS NOT NULL AND coalesce(previous_ns, next_ns) IS NOT NULL
        AS ambiguous
FROM shares AS {single}
FULL JOIN ({many_events}) AS {many}
    ON starts.source = ends.source
    AND starts.pid = ends.pid
    AND window_of(starts.source, starts.ts_ns) = window_of(ends.source, ends.ts_ns)
    AND nullif(starts.correlation_id, 0) = ends.correlation_id
    AND {many}.ts_ns >= if(previous_ns IS NULL, -9223372036854775807, {single}.ts_ns)
    AND {many}.ts_ns <= coalesce(next_ns - 1, 9223372036854775807)
