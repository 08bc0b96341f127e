-- The latencies behind each `span` of the table `spans_of_rows`, by the rank that ran them.
SELECT
    span, ranks.rank, count(*), sum(latency_ns), quantile_disc(latency_ns, 0.5),
    quantile_cont(latency_ns, 0.75) - quantile_cont(latency_ns, 0.25),
    coalesce(var_samp(latency_ns), 0), arg_min(latency_ns, start_ns)
FROM measured
JOIN (SELECT number, measurement FROM figures) USING (measurement)
JOIN spans_of_rows USING (number)
JOIN (SELECT shape AS start_shape, source FROM shapes) USING (start_shape)
JOIN ranks USING (source, pid)
WHERE latency_ns IS NOT NULL AND ranks.rank IS NOT NULL
GROUP BY ALL
ORDER BY ALL
