-- Of nested calls that share an id, the outermost: the first to begin, or the last to end.
INSERT INTO samples BY NAME
WITH starts AS (
    SELECT *
    FROM ({starts})
    QUALIFY coalesce(correlation_id, 0) = 0 OR kind != 'gpu_api' OR 1 = row_number() OVER (
        PARTITION BY source, pid, kind, correlation_id
        ORDER BY if(phase = 'end', -ts_ns::HUGEINT, ts_ns), if(phase = 'end', -line, line)
    )
),
ends AS (
    SELECT *
    FROM ({ends})
    QUALIFY coalesce(correlation_id, 0) = 0 OR kind != 'gpu_api' OR 1 = row_number() OVER (
        PARTITION BY source, pid, kind, correlation_id
        ORDER BY if(phase = 'end', -ts_ns::HUGEINT, ts_ns), if(phase = 'end', -line, line)
    )
)
SELECT
    starts.shape AS start_shape,
    ends.shape AS end_shape,
    coalesce(starts.pid, ends.pid) AS pid,
    coalesce(starts.tid, ends.tid) AS tid,
    starts.ts_ns AS start_ns,
    ends.ts_ns AS end_ns
FROM starts
FULL JOIN ends
    ON starts.source = ends.source
    AND starts.pid = ends.pid
    AND nullif(starts.correlation_id, 0) = ends.correlation_id
