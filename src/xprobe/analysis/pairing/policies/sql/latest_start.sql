-- Gives each end the start just before it on its thread. An end that casts doubt on that is marked
-- ambiguous: one that follows another end, or that comes first with a start at the very same time.
WITH neighboured AS (
    SELECT
        group_id, pid, tid, ts_ns, line, is_start, is_both,
        outcome_of(kind, phase, attrs) AS outcome,
        lag(is_start) OVER on_thread AS follows_start,
        lag(group_id) OVER on_thread AS previous_group,
        lag(ts_ns) OVER on_thread AS previous_ns,
        lag(line) OVER on_thread AS previous_line,
        lead(is_start) OVER on_thread AS precedes_start,
        lead(ts_ns) OVER on_thread AS next_ns
    FROM ({events})
    WINDOW on_thread AS (PARTITION BY host, opening, pid, tid ORDER BY ts_ns, seq, line, is_start)
)
-- A row is either an end, with its start if it has one, or a start that has no end.
SELECT
    CASE WHEN is_start THEN group_id WHEN follows_start THEN previous_group END AS start_group,
    if(is_start OR follows_start, pid, NULL) AS start_pid,
    if(is_start OR follows_start, tid, NULL) AS start_tid,
    CASE WHEN is_start THEN ts_ns WHEN follows_start THEN previous_ns END AS start_ns,
    CASE WHEN is_start THEN line WHEN follows_start THEN previous_line END AS start_line,
    if(is_start, NULL, group_id) AS end_group,
    if(is_start, NULL, pid) AS end_pid,
    if(is_start, NULL, tid) AS end_tid,
    if(is_start, NULL, ts_ns) AS end_ns,
    if(is_start, NULL, line) AS end_line,
    if(NOT is_start AND follows_start, outcome, 0) AS outcome,
    NOT is_start AND coalesce(NOT follows_start, next_ns = ts_ns AND NOT is_both, false) AS ambiguous
FROM neighboured
WHERE NOT is_start OR precedes_start IS NOT false
