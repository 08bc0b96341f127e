-- Selects when each thread was first and last seen, and how many events it has. The threads that
-- were sampled on a CPU most often come first.
SELECT
    source, pid, tid, min(ts_ns) AS first_ns, max(ts_ns) AS last_ns,
    window_of(source, min(ts_ns)), count(*) AS events, min(group_id)
FROM {events}
WHERE clock IS NULL AND tid != 0
    AND (kind IN ('sched', 'syscall') OR (kind = 'sample' AND name = 'cpu'))
GROUP BY source, pid, tid
HAVING last_ns - first_ns >= {least_ns}
ORDER BY count(*) FILTER (kind = 'sample') DESC, events DESC, source, pid, tid
