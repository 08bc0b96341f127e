INSERT INTO samples BY NAME
SELECT
    starts.shape AS start_shape,
    ends.shape AS end_shape,
    coalesce(starts.pid, ends.pid) AS pid,
    coalesce(starts.tid, ends.tid) AS tid,
    starts.ts_ns AS start_ns,
    ends.ts_ns AS end_ns
FROM ({starts}) AS starts
FULL JOIN ({ends}) AS ends
    ON starts.source = ends.source
    AND starts.pid = ends.pid
    AND nullif(starts.correlation_id, 0) = ends.correlation_id
