-- Selects the fields of `RankFigures` for each measurement and rank.
SELECT
    place, rank, count(*), quantile_disc(latency_ns, 0.5), quantile_disc(latency_ns, 0.99),
    max(latency_ns), sum(latency_ns)
FROM {latencies}
LEFT JOIN ranks USING (source, pid)
GROUP BY place, rank
ORDER BY place, rank
