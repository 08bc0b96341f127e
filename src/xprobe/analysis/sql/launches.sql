-- Selects an arrow from each outermost API call to each piece of work that it launched.
WITH calls AS (
    SELECT * FROM {timeline}
    WHERE kind = 'gpu_api' AND correlation_id > 0 AND duration_ns IS NOT NULL
    QUALIFY 1 = row_number() OVER (
        PARTITION BY source, pid, correlation_id ORDER BY ts_ns, duration_ns DESC, line
    )
)
SELECT calls.line AS call_line, work.line AS work_line
FROM calls
JOIN {timeline} AS work USING (source, pid, correlation_id)
WHERE work.is_launched AND work.duration_ns IS NOT NULL
