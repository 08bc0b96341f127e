-- Everything that a timeline shows: whole spans, instants, and the ends that lack a partner.
CREATE OR REPLACE VIEW timeline AS
WITH items AS (
    SELECT
        coalesce(start_line, end_line) AS line, end_ns - start_ns AS duration_ns,
        if(start_line IS NULL, NULL, end_line) AS end_line
    FROM samples
    UNION ALL
    SELECT line, NULL, NULL FROM event_rows WHERE phase = 'instant'
)
SELECT
    first.* EXCLUDE (facet), duration_ns, last.attrs AS end_attrs,
    -- Captures may share pids; the timeline keeps them apart.
    first.pid + first.source::BIGINT * 10_000_000 AS track_pid,
    first.tid = 0 AND first.device IS NOT NULL AS on_device,
    first.correlation_id > 0 AND is_gpu_work(first.kind) AS is_launched
FROM items
JOIN event_rows AS first USING (line)
LEFT JOIN event_rows AS last ON last.line = end_line;

-- An arrow from each outermost API call to each piece of work that it launched.
CREATE OR REPLACE VIEW launches AS
WITH calls AS (
    SELECT * FROM timeline
    WHERE kind = 'gpu_api' AND correlation_id > 0 AND duration_ns IS NOT NULL
    QUALIFY 1 = row_number() OVER (
        PARTITION BY source, pid, correlation_id ORDER BY ts_ns, duration_ns DESC, line
    )
)
SELECT calls.line AS call_line, work.line AS work_line
FROM calls
JOIN timeline AS work USING (source, pid, correlation_id)
WHERE work.is_launched AND work.duration_ns IS NOT NULL;
