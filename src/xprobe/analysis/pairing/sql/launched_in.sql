-- Selects each event that has the correlation id of an API call, with the innermost range that was
-- open on the calling thread.
-- Counting up at each start and down at each end gives the depth at a call. The range around it is
-- then the latest to have reached that depth; or, where domains overlap, perhaps none that is known.
WITH ranges AS (
    SELECT
        source, pid, tid, start_ns, start_group, end_group, row_name AS range,
        -- A range with no end is still open, unless its end may have been dropped, or it is a native
        -- function, which an exception may have left.
        coalesce(pairs.end_ns, if(kind = 'function', NULL, {open_until})) AS end_ns
    FROM {pairs} AS pairs JOIN {groups} ON group_id = start_group
    WHERE start_group IN ({ranges}) AND start_line NOT IN (
        SELECT line FROM event_rows
        WHERE CASE WHEN contains(attrs, '"async"') THEN (attrs ->> 'async') = 'true' END
    )
),
-- A call counts at its middle, where an error of the clock matters least.
calls AS (
    SELECT source, pid, correlation_id, arg_min(tid, ts_ns) AS tid,
        min(ts_ns) + (max(ts_ns) - min(ts_ns)) // 2 AS call_ns
    FROM event_rows
    WHERE kind = 'gpu_api' AND correlation_id > 0
    GROUP BY source, pid, correlation_id
),
steps AS (
    SELECT *, sum(step) OVER (
        PARTITION BY source, pid, tid ORDER BY at_ns, turn, end_ns DESC ROWS UNBOUNDED PRECEDING
    ) AS depth
    FROM (
        SELECT *, start_ns AS at_ns, 1 AS step, 1 AS turn FROM ranges WHERE end_ns > start_ns
        UNION ALL BY NAME
        SELECT *, end_ns AS at_ns, -1 AS step, 0 AS turn FROM ranges WHERE end_ns > start_ns
        UNION ALL BY NAME
        SELECT *, call_ns AS at_ns, 0 AS step, 2 AS turn FROM calls
    )
),
placed AS (
    SELECT
        call.source, call.pid, call.correlation_id, call.tid, open.range,
        open.start_group AS range_start_group, open.start_ns AS range_start_ns,
        open.end_group AS range_end_group, open.end_ns AS range_end_ns
    FROM (FROM steps WHERE step = 0) AS call
    ASOF JOIN (FROM steps WHERE step = 1) AS open
        ON call.source = open.source AND call.pid = open.pid AND call.tid = open.tid
        AND call.depth = open.depth AND call.at_ns >= open.at_ns
    -- A range that a window cut may have ended before the next window opened.
    WHERE call.at_ns < open.end_ns AND (
        open.end_group IS NOT NULL
        OR window_of(call.source, call.at_ns) = window_of(open.source, open.at_ns)
    )
)
SELECT group_id, phase, ts_ns, placed.*
-- Only one phase is taken, as a kernel may begin in the very nanosecond that the one before it ends.
FROM (
    SELECT source, pid, correlation_id, group_id, phase, ts_ns
    FROM {grouped_events} WHERE phase = '{phase}'
)
JOIN placed USING (source, pid, correlation_id)
