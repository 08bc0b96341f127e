-- Selects the fields of `_Time` in straggler.py, for each span and each rank that ran it.
SELECT
    span, ranks.rank, count(*), sum(latency_ns), quantile_disc(latency_ns, 0.5),
    quantile_cont(latency_ns, 0.75) - quantile_cont(latency_ns, 0.25),
    coalesce(var_samp(latency_ns), 0), arg_min(latency_ns, start_ns)
FROM {instances}
JOIN {spans_of_rows} USING (number)
JOIN (SELECT group_id AS start_group, source FROM {groups}) USING (start_group)
JOIN ranks USING (source, pid)
WHERE latency_ns IS NOT NULL AND ranks.rank IS NOT NULL
GROUP BY ALL
ORDER BY ALL
