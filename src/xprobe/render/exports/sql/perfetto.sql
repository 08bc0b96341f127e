-- Selects the timeline's items by track and then by time, each with the ids of its arrows and
-- whether those end there. Each end of a wake-up's arrow is an instant of its own.
WITH flows AS (
    SELECT line, list(work_line + 1) AS flow_ids
    FROM (SELECT *, unnest([call_line, work_line]) AS line FROM {launches})
    GROUP BY line
)
SELECT * EXCLUDE (line) FROM (
    SELECT
        track_pid, tid, if(on_device, device, NULL) AS gpu, if(on_device, stream, NULL) AS gpu_stream,
        kind, concat(name, label), phase, ts_ns, duration_ns, attrs, end_attrs, flow_ids,
        coalesce(is_launched, false), line
    FROM {timeline}
    LEFT JOIN flows USING (line)
    UNION ALL
    SELECT track_pid, tid, NULL, NULL, 'wakeup', name, 'instant', ts_ns, NULL, NULL, NULL, [line + 1], is_end, line
    FROM {wakeups}
)
ORDER BY track_pid, tid, gpu, gpu_stream, ts_ns, duration_ns DESC NULLS LAST, line
