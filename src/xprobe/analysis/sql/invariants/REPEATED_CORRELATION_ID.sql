-- Selects the API calls that share a correlation id with a call in which they are not nested. A
-- driver call inside a runtime call rightly shares its id.
SELECT source, name, pairs.pid, start_ns
FROM {pairs} AS pairs
JOIN event_rows ON line = start_line
WHERE kind = 'gpu_api' AND correlation_id > 0 AND end_ns IS NOT NULL
WINDOW same_id AS (PARTITION BY source, pairs.pid, correlation_id ORDER BY start_ns, end_ns DESC, line)
QUALIFY end_ns > first_value(end_ns) OVER same_id OR pairs.tid != first_value(pairs.tid) OVER same_id
    OR (row_number() OVER same_id > 1 AND (name, start_ns) = (lag(name) OVER same_id, lag(start_ns) OVER same_id))
