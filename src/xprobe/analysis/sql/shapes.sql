-- `label` numbers each kind and name. A measurement is made for each kind and `row_name`.
CREATE OR REPLACE TABLE shapes AS
SELECT
    (row_number() OVER (ORDER BY source, kind, name, probe, clock, device, stream, facet) - 1)::INTEGER
        AS shape,
    *,
    name AS row_name,
    dense_rank() OVER (ORDER BY kind, name)::INTEGER AS label,
    dense_rank() OVER (ORDER BY source, kind)::INTEGER AS id_scope
FROM (
    SELECT
        source, kind, name, probe, clock, device, stream, facet,
        count(*) FILTER (phase = 'begin') AS begins,
        count(*) FILTER (phase = 'end') AS ends,
        count(*) FILTER (phase = 'instant') AS instants,
        count(nullif(correlation_id, 0)) AS correlated,
        count(*) FILTER (span_id IS NULL AND phase != 'instant') AS without_span_id
    FROM event_rows
    GROUP BY ALL
);

CREATE OR REPLACE VIEW shaped AS
SELECT event_rows.*, shape, label, id_scope
FROM event_rows
JOIN shapes
    ON event_rows.source = shapes.source
    AND event_rows.kind = shapes.kind
    AND event_rows.name = shapes.name
    AND event_rows.probe IS NOT DISTINCT FROM shapes.probe
    AND event_rows.clock IS NOT DISTINCT FROM shapes.clock
    AND event_rows.device IS NOT DISTINCT FROM shapes.device
    AND event_rows.stream IS NOT DISTINCT FROM shapes.stream
    AND event_rows.facet IS NOT DISTINCT FROM shapes.facet;

-- `outcome` is 1 for the end of a syscall that failed, 2 for one at an indirect tail call, and 3 for
-- that of an asynchronous span.
-- The kernel's own codes from -512 to -516 mean "restart", and never reach a program.
CREATE OR REPLACE MACRO outcome_of(kind, phase, attrs) AS (CASE
    WHEN phase != 'end' OR attrs IS NULL THEN 0
    WHEN kind = 'syscall' THEN if(try_cast(attrs ->> 'ret' AS BIGINT) BETWEEN -511 AND -1
        OR try_cast(attrs ->> 'ret' AS BIGINT) BETWEEN -4095 AND -517, 1, 0)
    WHEN kind = 'function' THEN if((attrs ->> 'tail_call') = 'true', 2, 0)
    WHEN contains(attrs, '"async"') THEN if((attrs ->> 'async') = 'true', 3, 0)
    ELSE 0
END)::TINYINT;

-- Such a span neither encloses nor is enclosed. In a plain Chrome trace, tid 0 is a thread like any.
CREATE OR REPLACE MACRO is_off_thread(outcome, tid, kind, device) AS outcome = 3 OR (tid = 0 AND (
    device IS NOT NULL OR is_on_device(kind)
));
