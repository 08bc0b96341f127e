-- Selects the slowest instances of each measurement, with their own name if it is not their row's.
SELECT number, pid, tid, start_ns, latency_ns, nullif(name, row_name), start_line, end_line
FROM (
    SELECT number, pid, tid, start_ns, latency_ns, start_line, end_line, start_group AS group_id
    FROM {keyed}
    JOIN (SELECT number, measurement, largest[-1] AS threshold_ns FROM {figures}) USING (measurement)
    WHERE latency_ns >= threshold_ns
    QUALIFY row_number() OVER (
        PARTITION BY number ORDER BY latency_ns DESC, start_ns, pid, tid, start_line, end_line
    ) <= {slowest}
)
JOIN {groups} USING (group_id)
ORDER BY number, latency_ns DESC, start_ns, pid, tid, start_line, end_line
