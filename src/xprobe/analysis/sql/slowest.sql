SELECT measurement, pid, tid, start_ns, latency_ns
FROM measured
JOIN thresholds USING (measurement)
WHERE latency_ns >= threshold_ns
QUALIFY row_number() OVER (
    PARTITION BY measurement ORDER BY latency_ns DESC, start_ns, pid, tid
) <= {slowest}
ORDER BY measurement, latency_ns DESC, start_ns, pid, tid
