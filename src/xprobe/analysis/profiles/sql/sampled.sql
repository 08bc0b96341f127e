CREATE OR REPLACE MACRO stack_of(kind, attrs) AS
    CASE WHEN kind = 'sample' THEN try_cast(attrs ->> 'stack' AS BIGINT) END;

-- One row for each of a sampler's samples. The table `samples` is something else: latencies.
CREATE OR REPLACE VIEW sampled AS
SELECT
    source, pid, tid, ts_ns, name, facet, line, rank, coalesce(facet, name) AS sampler,
    stack_of(kind, attrs) AS stack, try_cast(attrs ->> 'ts_error_ns' AS BIGINT) AS ts_error_ns
FROM event_rows
LEFT JOIN ranks USING (source, pid)
WHERE kind = 'sample' AND phase = 'instant';
