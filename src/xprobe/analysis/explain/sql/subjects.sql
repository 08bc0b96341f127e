-- Selects the fields of `Subject` for some instances of each chosen measurement: the slowest, those
-- that stand nearest to its median, and some that are spread evenly over all of them.
WITH ranked AS (
    SELECT
        *,
        row_number() OVER (
            PARTITION BY number ORDER BY latency_ns DESC, start_ns, pid, tid, start_line, end_line
        ) AS place,
        count(*) OVER (PARTITION BY number) AS total
    FROM {instances}
    WHERE number IN ({numbers}) AND latency_ns IS NOT NULL
),
chosen AS (
    SELECT
        *,
        abs(place - (total // 2 + 1)) <= least(total // 10, {around_median}) AS is_typical,
        place % (total // {spread} + 1) = 0 AS is_spread
    FROM ranked
    WHERE place <= {slowest} OR is_typical OR is_spread
)
SELECT
    number, source, pid, tid, end_pid, end_tid, coalesce(clock, 'monotonic'), start_ns, end_ns,
    window_of(source, start_ns), start_group, end_group, outcome = 3, place, is_typical, is_spread,
    start_line
FROM chosen
JOIN {groups} ON group_id = end_group
ORDER BY number, place
