-- Gives each end the start just before it among the events of its key and lane.
-- An event that is on both sides ends a pair before it starts the next.
WITH neighboured AS (
    SELECT
        *,
        key IS NOT NULL OR key_text IS NOT NULL AS has_key,
        row_number() OVER of_key AS key_turn,
        has_key AND coalesce(lag(is_start) OVER of_key, false) AND NOT is_start AS is_paired,
        has_key AND NOT coalesce(lead(is_start) OVER of_key, true) AND is_start AS is_taken,
        lag(group_id) OVER of_key AS previous_group,
        lag(pid) OVER of_key AS previous_pid,
        lag(tid) OVER of_key AS previous_tid,
        lag(ts_ns) OVER of_key AS previous_ns,
        lag(line) OVER of_key AS previous_line
    FROM ({items})
    WINDOW of_key AS (PARTITION BY key, key_text, {lane} ORDER BY {order})
)
-- A row is either an end, with its start if it has one, or a start that has no end.
SELECT
    CASE WHEN is_start THEN group_id WHEN is_paired THEN previous_group END AS start_group,
    CASE WHEN is_start THEN pid WHEN is_paired THEN previous_pid END AS start_pid,
    CASE WHEN is_start THEN tid WHEN is_paired THEN previous_tid END AS start_tid,
    CASE WHEN is_start THEN ts_ns WHEN is_paired THEN previous_ns END AS start_ns,
    CASE WHEN is_start THEN line WHEN is_paired THEN previous_line END AS start_line,
    if(is_start, NULL, group_id) AS end_group,
    if(is_start, NULL, pid) AS end_pid,
    if(is_start, NULL, tid) AS end_tid,
    if(is_start, NULL, ts_ns) AS end_ns,
    if(is_start, NULL, line) AS end_line,
    key, key_text, key_is_negative, key_turn, {lane}
FROM neighboured
WHERE NOT is_taken
