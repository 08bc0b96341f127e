-- Selects the GPU work whose launching call should be in the capture, and is not. Ids ascend, so
-- work whose id lies outside those of the recorded calls was launched beyond the edge of the
-- capture or its window. A process with no recorded calls is not checked.
WITH calls AS (
    SELECT source, pid, correlation_id, ts_ns FROM event_rows
    WHERE kind = 'gpu_api' AND correlation_id > 0
),
edges AS (
    SELECT source, pid, window_of(source, ts_ns) AS opening,
        min(correlation_id) AS first_id, max(correlation_id) AS last_id,
        min(ts_ns) AS first_ns, max(ts_ns) AS last_ns
    FROM calls GROUP BY ALL
)
SELECT source, name, pid, ts_ns
FROM event_rows
JOIN edges USING (source, pid)
ANTI JOIN calls USING (source, pid, correlation_id)
WHERE is_gpu_work(kind) AND phase = 'begin'
AND window_of(source, ts_ns) = opening AND if(
    coalesce(correlation_id, 0) = 0,
    ts_ns BETWEEN first_ns AND last_ns,
    correlation_id BETWEEN first_id AND last_id
)
