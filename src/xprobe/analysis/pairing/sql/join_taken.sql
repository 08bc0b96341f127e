INSERT INTO samples BY NAME
SELECT
    starts.shape AS start_shape,
    ends.shape AS end_shape,
    coalesce(starts.pid, ends.pid) AS pid,
    coalesce(starts.tid, ends.tid) AS tid,
    starts.ts_ns AS start_ns,
    ends.ts_ns AS end_ns,
    coalesce(ends.ts_ns > next_start_ns, false) AS ambiguous
FROM ({starts}) AS starts
FULL JOIN (SELECT * FROM ranked WHERE NOT is_start) AS ends
    ON starts.lane = ends.lane AND taken = ends.ends_so_far
