-- How often each name with a number in it ran in one process, on average over a capture's.
SELECT kind, name, max(runs)
FROM (
    SELECT kind, name, ceil(sum(begins + instants) / coalesce(processes, 1))::BIGINT AS runs
    FROM shapes
    LEFT JOIN (SELECT source, count(*) AS processes FROM ranks GROUP BY source) USING (source)
    WHERE regexp_matches(name, '[0-9]')
    GROUP BY source, processes, kind, name
)
GROUP BY kind, name
