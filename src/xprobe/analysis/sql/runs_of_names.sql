-- Selects how often each name with a number in it ran in one process. That is an average over the
-- processes of a source, and the highest over the sources.
SELECT kind, name, max(runs)
FROM (
    SELECT kind, name, ceil(sum(begins + instants) / coalesce(processes, 1))::BIGINT AS runs
    FROM {groups}
    LEFT JOIN (SELECT source, count(*) AS processes FROM ranks GROUP BY source) USING (source)
    WHERE regexp_matches(name, '[0-9]')
    GROUP BY source, processes, kind, name
)
GROUP BY kind, name
