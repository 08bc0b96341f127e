-- Selects both ends of an arrow for each sleep, and each task's wait, that a recorded thread ended.
-- It leads from the waker, as the sleeper became ready, to when the sleeper ran again. Any other
-- waker, such as a timer, is on no track.
WITH waits AS MATERIALIZED (
    SELECT
        line, kind, name, pid, tid, track_pid, ts_ns, ts_ns + duration_ns AS end_ns,
        if(name = 'run_queue', NULL, list_transform(
            list_zip(
                json_extract_string(attrs, ['woken_by', 'waker', 'waker_pid', 'ready_ns']),
                json_extract_string(end_attrs, ['woken_by', 'waker', 'waker_pid', 'ready_ns'])
            ),
            lambda ends: coalesce(ends[1], ends[2])
        )) AS fields
    FROM {timeline}
    WHERE duration_ns >= 0 AND (kind = 'task' OR kind = 'sched' AND name IN ('off_cpu', 'run_queue'))
),
queued AS (
    SELECT track_pid, tid, end_ns, min(ts_ns) AS ready_ns
    FROM waits
    WHERE name = 'run_queue'
    GROUP BY ALL
),
arrows AS (
    SELECT
        line, tid, track_pid,
        if(kind = 'task', ts_ns, end_ns) AS runs_ns,
        try_cast(fields[2] AS BIGINT) AS waker_tid,
        try(track_pid - pid + coalesce(try_cast(fields[3] AS BIGINT), pid)) AS waker_track_pid,
        -- Without a wait for a CPU, a thread ran as soon as it was woken.
        if(kind = 'task', try_cast(fields[4] AS BIGINT), coalesce(ready_ns, end_ns)) AS woke_ns
    FROM waits
    LEFT JOIN queued USING (track_pid, tid, end_ns)
    WHERE fields[1] IN ('thread', 'task') AND waker_tid > 0 AND waker_track_pid IS NOT NULL
        AND woke_ns <= runs_ns
)
-- An arrow has the line of its wait, which no launch's arrow has.
SELECT line, false AS is_end, waker_track_pid AS track_pid, waker_tid AS tid, woke_ns AS ts_ns, 'wakes' AS name
FROM arrows
UNION ALL
SELECT line, true, track_pid, tid, runs_ns, 'woken'
FROM arrows
