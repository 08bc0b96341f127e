-- Pairs each span with all the work that was launched in it. Either may be left without the other.
-- Of the placeholders `span` and `work`, one is "start" and the other "end".
SELECT
    spans.group_id AS {span}_group, spans.pid AS {span}_pid, spans.tid AS {span}_tid,
    spans.ts_ns AS {span}_ns, spans.line AS {span}_line,
    work.group_id AS {work}_group, work.pid AS {work}_pid, work.tid AS {work}_tid,
    work.ts_ns AS {work}_ns, work.line AS {work}_line,
    nullif(work.correlation_id, 0) AS key,
    coalesce(spans.tid, launching_tid) AS host_tid
FROM (
    -- Nested spans of one name may begin, or end, at one time. The work goes to one of them.
    SELECT *, row_number() OVER (PARTITION BY group_id, pid, tid, ts_ns) AS twin FROM ({span_events})
) AS spans
FULL JOIN (
    SELECT
        events.group_id, events.pid, events.tid, events.ts_ns, events.line, events.correlation_id,
        coalesce(placed.tid, events.tid) AS launching_tid,
        range_{boundary}_group AS span_group, range_{boundary}_ns AS span_ns, 1::BIGINT AS twin
    FROM ({work_events}) AS events
    LEFT JOIN (SELECT DISTINCT * FROM {launched_in}) AS placed
        USING (group_id, pid, phase, ts_ns, correlation_id)
) AS work
    ON spans.group_id = span_group AND spans.pid = work.pid AND spans.tid = launching_tid
    AND spans.ts_ns = span_ns AND spans.twin = work.twin
