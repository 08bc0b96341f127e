-- Selects the fields of `Subject` for the instances that each measurement lists, in their order.
SELECT
    place, source, pid, tid, end_pid, end_tid, clock, start_ns, end_ns, window_of(source, start_ns),
    start_group, end_group, outcome = 3,
    row_number() OVER (
        PARTITION BY place ORDER BY latency_ns DESC, start_ns, pid, tid, start_line, end_line
    ) AS own_place,
    false, false
FROM {latencies}
JOIN {listed} USING (place)
WHERE latency_ns >= threshold_ns
QUALIFY own_place <= listed_count
ORDER BY place, own_place
