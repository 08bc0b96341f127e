-- Selects the instances of the charted measurements, each with the host and clock that timed it.
SELECT
    place, least_ns, most_ns, start_ns, end_ns, latency_ns, pid, tid, end_pid, end_tid, start_line,
    end_line, start_group, end_group, outcome, source, host, coalesce(clock, 'monotonic') AS clock
FROM {instances}
JOIN {charted} USING (number)
JOIN (SELECT group_id AS start_group, source, clock FROM {groups}) USING (start_group)
JOIN sources USING (source)
WHERE latency_ns IS NOT NULL
