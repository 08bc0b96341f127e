-- `label` numbers each kind and name: the unit that a measurement is made for.
CREATE OR REPLACE TABLE shapes AS
SELECT
    (row_number() OVER (ORDER BY source, kind, name, probe, clock, device, stream) - 1)::INTEGER
        AS shape,
    *,
    dense_rank() OVER (ORDER BY kind, name)::INTEGER AS label
FROM (
    SELECT
        source, kind, name, probe, coalesce(clock, 'monotonic') AS clock, device, stream,
        count(*) FILTER (phase = 'begin') AS begins,
        count(*) FILTER (phase = 'end') AS ends,
        count(*) FILTER (phase = 'instant') AS instants,
        count(*) FILTER (correlation_id > 0) AS correlated,
        count(*) FILTER (span_id IS NULL AND phase != 'instant') AS without_span_id
    FROM events
    GROUP BY ALL
);

CREATE OR REPLACE VIEW shaped AS
SELECT events.*, shape, label
FROM events
JOIN shapes
    ON events.source = shapes.source
    AND events.kind = shapes.kind
    AND events.name = shapes.name
    AND events.probe IS NOT DISTINCT FROM shapes.probe
    AND coalesce(events.clock, 'monotonic') = shapes.clock
    AND events.device IS NOT DISTINCT FROM shapes.device
    AND events.stream IS NOT DISTINCT FROM shapes.stream;
