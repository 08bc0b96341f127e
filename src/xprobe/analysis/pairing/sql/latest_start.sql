-- On each thread, an end takes the start just before it. An end that casts doubt on that is marked
-- ambiguous: one that follows another end, or that comes first with a start at the very same time.
INSERT INTO samples BY NAME
WITH neighboured AS (
    SELECT
        shape, pid, tid, ts_ns, is_start, is_both, outcome_of(kind, phase, attrs) AS outcome,
        lag(is_start) OVER on_thread AS follows_start,
        lag(shape) OVER on_thread AS previous_shape,
        lag(ts_ns) OVER on_thread AS previous_ns,
        lead(is_start) OVER on_thread AS precedes_start,
        lead(ts_ns) OVER on_thread AS next_ns
    FROM ({events})
    WINDOW on_thread AS (PARTITION BY host, opening, pid, tid ORDER BY ts_ns, seq, line, is_start)
)
SELECT
    CASE WHEN is_start THEN shape WHEN follows_start THEN previous_shape END AS start_shape,
    CASE WHEN is_start THEN ts_ns WHEN follows_start THEN previous_ns END AS start_ns,
    if(is_start, NULL, shape) AS end_shape,
    if(is_start, NULL, ts_ns) AS end_ns,
    pid,
    tid,
    if(NOT is_start AND follows_start, outcome, 0) AS outcome,
    NOT is_start AND coalesce(NOT follows_start, next_ns = ts_ns AND NOT is_both, false) AS ambiguous
FROM neighboured
WHERE NOT is_start OR precedes_start IS NOT false
