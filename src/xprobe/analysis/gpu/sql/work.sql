-- Selects each piece of GPU work. Its `busy_until_ns` is the latest end of the work that began
-- before it on its device. Sources of one host that overlap in time form a `period`, which takes
-- the number of its first source. What happened between periods, or between windows, is not known.
WITH work AS (
    SELECT source, device, coalesce(clock, '') AS clock, start_group AS group_id, start_ns, end_ns
    FROM {pairs}
    JOIN {groups} ON group_id = start_group
    WHERE is_gpu_work(kind) AND end_ns >= start_ns
),
extents AS (
    SELECT
        source, host, clock, min(start_ns) AS first_ns,
        coalesce(first_ns > max(max(end_ns)) OVER (
            PARTITION BY host, clock ORDER BY first_ns, source
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ), true) AS opens_period
    FROM work JOIN sources USING (source)
    GROUP BY source, host, clock
),
periods AS (
    SELECT
        source, clock,
        last(if(opens_period, source, NULL) IGNORE NULLS) OVER (
            PARTITION BY host, clock ORDER BY first_ns, source ROWS UNBOUNDED PRECEDING
        ) AS period
    FROM extents
)
SELECT
    period, device, clock, group_id, start_ns, end_ns, window_of(source, start_ns) AS opening,
    max(end_ns) OVER earlier AS busy_until_ns,
    arg_max(group_id, end_ns) OVER earlier AS previous_group
FROM work
JOIN periods USING (source, clock)
WINDOW earlier AS (
    PARTITION BY period, window_of(source, start_ns), device, clock ORDER BY start_ns, end_ns, group_id
    ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
)
