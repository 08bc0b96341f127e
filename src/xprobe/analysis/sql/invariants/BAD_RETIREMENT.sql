-- Selects the correlation ids that are retired twice, or before their work has ended.
WITH retirements AS (
    SELECT source, pid, correlation_id, count(*) AS times, min(ts_ns) AS retired_ns
    FROM event_rows WHERE kind LIKE '%.retired' GROUP BY ALL
),
work AS (
    SELECT source, pid, correlation_id, max(ts_ns) AS ended_ns
    FROM event_rows WHERE phase = 'end' GROUP BY ALL
)
SELECT source, 'correlation id ' || correlation_id, pid, retired_ns
FROM retirements LEFT JOIN work USING (source, pid, correlation_id)
WHERE times > 1 OR retired_ns < ended_ns
