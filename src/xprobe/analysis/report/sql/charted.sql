-- Selects the latencies of the charted measurements, each with the host and clock that timed it.
SELECT
    place, least_ns, most_ns, start_ns, latency_ns, pid, source, host,
    coalesce(clock, 'monotonic') AS clock
FROM {instances}
JOIN {charted} USING (number)
JOIN (SELECT group_id AS start_group, source, clock FROM {groups}) USING (start_group)
JOIN sources USING (source)
WHERE latency_ns IS NOT NULL
