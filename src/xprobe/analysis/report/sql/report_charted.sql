-- The latencies of the measurements in `charted`, each with the host and clock that timed it.
CREATE OR REPLACE VIEW charted_latencies AS
SELECT
    place, least_ns, most_ns, start_ns, latency_ns, pid, source, host,
    coalesce(clock, 'monotonic') AS clock
FROM measured
JOIN (SELECT number, measurement FROM figures) USING (measurement)
JOIN charted USING (number)
JOIN (SELECT shape AS start_shape, source, clock FROM shapes) USING (start_shape)
JOIN sources USING (source)
WHERE latency_ns IS NOT NULL
