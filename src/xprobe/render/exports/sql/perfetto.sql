-- Selects the timeline's items by track and then by time, each with the ids of its arrows.
WITH flows AS (
    SELECT line, list(work_line + 1) AS flow_ids
    FROM (SELECT *, unnest([call_line, work_line]) AS line FROM {launches})
    GROUP BY line
)
SELECT
    track_pid, tid, if(on_device, device, NULL) AS gpu, if(on_device, stream, NULL) AS gpu_stream,
    kind, concat(name, label), phase, ts_ns, duration_ns, attrs, end_attrs, flow_ids, coalesce(is_launched, false)
FROM {timeline}
LEFT JOIN flows USING (line)
ORDER BY track_pid, tid, gpu, gpu_stream, ts_ns, duration_ns DESC NULLS LAST, line
