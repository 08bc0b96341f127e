-- Of each chosen measurement: its slowest instances, and those that stand nearest to its median.
-- `end_tid` is that of the event that ended it.
WITH ranked AS (
    SELECT
        number, measured.*,
        row_number() OVER (PARTITION BY number ORDER BY latency_ns DESC, start_ns, pid, tid) AS place,
        count(*) OVER (PARTITION BY number) AS total
    FROM measured
    JOIN figures USING (measurement)
    WHERE number IN ({numbers}) AND latency_ns IS NOT NULL
),
chosen AS (
    SELECT *, abs(place - (total // 2 + 1)) <= least(total // 10, {around_median}) AS is_typical
    FROM ranked
    WHERE place <= {slowest} OR is_typical
),
ends AS (
    SELECT shape AS end_shape, pid, ts_ns AS end_ns, list(DISTINCT tid) AS end_tids
    FROM shaped
    SEMI JOIN chosen ON end_shape = shape AND chosen.pid = shaped.pid AND end_ns = ts_ns
    GROUP BY ALL
)
SELECT
    number, source, pid, tid, if(list_contains(end_tids, tid), tid, coalesce(end_tids[1], tid)),
    start_ns, end_ns, start_shape, outcome = 3, is_typical
FROM chosen
JOIN shapes ON shape = start_shape
LEFT JOIN ends USING (end_shape, pid, end_ns)
ORDER BY number, place
