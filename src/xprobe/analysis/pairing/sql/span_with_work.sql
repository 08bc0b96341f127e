-- Each span with all the work that was launched in it. Either may be left without the other.
-- One of `{span}` and `{work}` is the start of a pair, and the other its end.
INSERT INTO samples BY NAME
SELECT
    spans.shape AS {span}_shape,
    work.shape AS {work}_shape,
    coalesce(spans.pid, work.pid) AS pid,
    coalesce(spans.tid, work.tid) AS tid,
    spans.ts_ns AS {span}_ns,
    work.ts_ns AS {work}_ns
FROM (
    -- Nested spans of one name may begin, or end, at one time. The work goes to one of them.
    SELECT *, row_number() OVER (PARTITION BY shape, pid, tid, ts_ns) AS twin FROM ({span_events})
) AS spans
FULL JOIN (
    SELECT
        events.shape, events.pid, events.ts_ns, coalesce(placed.tid, events.tid) AS tid,
        range_{boundary}_shape AS span_shape, range_{boundary}_ns AS span_ns, 1::BIGINT AS twin
    FROM ({work_events}) AS events
    LEFT JOIN (SELECT DISTINCT * FROM launched_in_span) AS placed
        USING (shape, pid, phase, ts_ns, correlation_id)
) AS work
    ON spans.shape = span_shape AND spans.pid = work.pid AND spans.tid = work.tid
    AND spans.ts_ns = span_ns AND spans.twin = work.twin
