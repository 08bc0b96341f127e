-- The spans that overlap `stretches`, which on one thread do not overlap each other. A tid of -1
-- stands for a whole process: for collections, GPU work, and all spans where there is such work.
WITH whole AS (
    SELECT
        source, samples.pid, samples.tid, start_ns, end_ns, shape, outcome, start_line, end_line,
        if(kind = 'gc' OR source IN ({gpu_sources}), -1, samples.tid) AS lane,
        kind IN ('syscall', 'gc', 'gil', 'sched') AS has_details
    FROM samples
    JOIN shapes ON shape = start_shape
    WHERE end_ns > start_ns
),
near AS MATERIALIZED (
    SELECT whole.*
    FROM whole
    ASOF JOIN stretches
        ON stretches.source = whole.source AND stretches.pid = whole.pid
        AND stretches.lane = whole.lane AND end_ns > from_ns
    WHERE start_ns < to_ns
),
described AS MATERIALIZED (
    SELECT line, attrs
    FROM event_rows
    WHERE attrs IS NOT NULL
        AND line IN (SELECT unnest([start_line, end_line]) FROM near WHERE has_details)
)
SELECT source, pid, tid, start_ns, end_ns, shape, outcome = 3, begins.attrs, ends.attrs
FROM near
LEFT JOIN described AS begins ON begins.line = start_line
LEFT JOIN described AS ends ON ends.line = end_line
ORDER BY start_ns, end_ns DESC, start_line
