-- Pairs each start with the end whose number it has `taken`. Either may be left without the other.
SELECT
    starts.group_id AS start_group, starts.pid AS start_pid, starts.tid AS start_tid,
    starts.ts_ns AS start_ns, starts.line AS start_line,
    ends.group_id AS end_group, ends.pid AS end_pid, ends.tid AS end_tid,
    ends.ts_ns AS end_ns, ends.line AS end_line,
    coalesce(ends.ts_ns > next_start_ns, false) AS ambiguous
FROM ({starts}) AS starts
FULL JOIN (SELECT * FROM {ranked} WHERE NOT is_start) AS ends
    ON starts.lane = ends.lane AND taken = ends.ends_so_far
