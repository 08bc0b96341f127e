-- Says whether all the probes' events are among the pairs, and none lies inside another's span.
SELECT coalesce(sum(events) = {events} AND NOT bool_or(overlaps_last), false)
FROM (
    SELECT
        (start_ns IS NOT NULL)::INTEGER + (end_ns IS NOT NULL)::INTEGER AS events,
        coalesce(start_ns, end_ns) < lag(coalesce(end_ns, start_ns)) OVER (
            PARTITION BY pid, tid ORDER BY coalesce(start_ns, end_ns)
        ) AS overlaps_last
    FROM {pairs}
    WHERE coalesce(start_group, end_group) IN (SELECT group_id FROM {hit_groups})
)
