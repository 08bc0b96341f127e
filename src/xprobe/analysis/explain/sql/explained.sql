-- Of each chosen measurement: its slowest instances, those that stand nearest to its median, and
-- some that are spread evenly over all of them.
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
    SELECT
        *,
        abs(place - (total // 2 + 1)) <= least(total // 10, {around_median}) AS is_typical,
        place % (total // {spread} + 1) = 0 AS is_spread
    FROM ranked
    WHERE place <= {slowest} OR is_typical OR is_spread
),
ends AS (
    SELECT shape AS end_shape, pid, ts_ns AS end_ns, list(DISTINCT tid) AS end_tids
    FROM shaped
    SEMI JOIN chosen ON end_shape = shape AND chosen.pid = shaped.pid AND end_ns = ts_ns
    GROUP BY ALL
)
SELECT
    number, source, pid, tid, if(list_contains(end_tids, tid), tid, coalesce(end_tids[1], tid)),
    coalesce(clock, 'monotonic'), start_ns, end_ns, window_of(source, start_ns),
    start_shape, end_shape, outcome = 3, place, is_typical, is_spread
FROM chosen
JOIN shapes ON shape = start_shape
LEFT JOIN ends USING (end_shape, pid, end_ns)
ORDER BY number, place
