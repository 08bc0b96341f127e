-- Selects the JSON of each trace event: the timeline's items, a name for each stream, and the arrows.
-- Viewers ignore the key `xprobe`, which lets the importer restore what the format cannot say.
WITH placed AS (
    SELECT
        *,
        -- Each stream gets a thread of its own, numbered past any real one. So do the runs of a
        -- thread's tasks, because the slices on one thread must nest.
        CASE
            WHEN on_device THEN 100_000_000 + dense_rank() OVER (ORDER BY on_device DESC, device, stream)
            WHEN kind = 'task' THEN 200_000_000 + tid % 100_000_000
            ELSE tid
        END AS track_tid,
        ',"pid":' || track_pid || ',"tid":' || track_tid AS place,
        ',"ts":' || (ts_ns::DECIMAL(25, 0) * 0.001) AS time,
        -- A viewer shows only `args`, so the values that were read at a span's end go there too.
        CASE WHEN contains(end_attrs, '"values"') AND json_type(end_attrs, '/values') = 'OBJECT'
        THEN to_json(map_concat(as_map(attrs), MAP {{'values': to_json(map_concat(
            as_map(end_attrs -> 'values'), as_map(attrs -> 'values')
        ))}})) ELSE attrs END AS args
    FROM {timeline}
)
SELECT concat(
    '{{"ph":', if(duration_ns IS NULL, '"i","s":"t"', '"X"'), ',"cat":', to_json(kind),
    ',"name":', to_json(concat(name, label)), place, time, ',"dur":' || (duration_ns::DECIMAL(25, 0) * 0.001),
    ',"args":' || args, ',"xprobe":{{"kind":', to_json(kind),
    if(label IS NULL, NULL, ',"name":' || to_json(name)),
    ',"phase":' || to_json(if(duration_ns IS NULL, phase, NULL)),
    ',"source":' || nullif(source, 0), ',"pid":' || if(source > 0, pid, NULL), ',"probe":' || probe,
    ',"tid":' || if(on_device OR kind = 'task', tid, NULL), ',"clock":', to_json(coalesce(clock, 'monotonic')),
    ',"correlation_id":' || correlation_id, ',"device":' || device, ',"stream":' || stream,
    ',"end_attrs":' || end_attrs, '}}}}'
)
FROM placed
UNION ALL
SELECT DISTINCT concat(
    '{{"ph":"M","name":"thread_name"', place, ',"args":{{"name":"GPU ', device,
    ' stream ' || stream, '"}}}}'
)
FROM placed
WHERE on_device
UNION ALL
SELECT DISTINCT concat(
    '{{"ph":"M","name":"thread_name"', place, ',"args":{{"name":',
    to_json('Tasks of ' || coalesce(thread_name, 'thread ' || tid)), '}}}}'
)
FROM placed
LEFT JOIN {names} USING (track_pid, tid)
WHERE kind = 'task'
UNION ALL
SELECT concat(
    '{{"ph":', if(line = call_line, '"s"', '"f","bp":"e"'), ',"cat":"launch","name":"launch","id":',
    work_line, place, time, '}}'
)
FROM (SELECT *, unnest([call_line, work_line]) AS line FROM {launches})
JOIN placed USING (line)
