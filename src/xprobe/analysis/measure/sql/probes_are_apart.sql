-- Whether all the probes' events are in `samples`, and none lies inside another's span.
SELECT coalesce(sum(events) = {events} AND NOT bool_or(overlaps_last), false)
FROM (
    SELECT
        (start_ns IS NOT NULL)::INTEGER + (end_ns IS NOT NULL)::INTEGER AS events,
        coalesce(start_ns, end_ns) < lag(coalesce(end_ns, start_ns)) OVER (
            PARTITION BY pid, tid ORDER BY coalesce(start_ns, end_ns)
        ) AS overlaps_last
    FROM samples
    WHERE coalesce(start_shape, end_shape) IN (SELECT shape FROM hit_shapes)
)
