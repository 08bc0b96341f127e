-- Each range with all the work that was launched in it. Either may be left without the other.
INSERT INTO samples BY NAME
SELECT
    starts.shape AS start_shape,
    ends.shape AS end_shape,
    coalesce(starts.pid, ends.pid) AS pid,
    coalesce(starts.tid, ends.tid) AS tid,
    starts.ts_ns AS start_ns,
    ends.ts_ns AS end_ns
FROM ({starts}) AS starts
FULL JOIN (
    SELECT work.shape, work.pid, work.ts_ns, coalesce(launched_in.tid, work.tid) AS tid, range_shape, {boundary} AS range_ns
    FROM ({ends}) AS work
    LEFT JOIN launched_in USING (shape, pid, phase, ts_ns, correlation_id)
) AS ends
    ON starts.shape = range_shape AND starts.pid = ends.pid AND starts.tid = ends.tid AND starts.ts_ns = range_ns
