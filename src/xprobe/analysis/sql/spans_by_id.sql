-- An id that is on more than two events gives one row, marked ambiguous, for the caller to redo.
INSERT INTO samples
SELECT
    min(shape) FILTER (phase = 'begin'),
    min(shape) FILTER (phase = 'end'),
    pid,
    coalesce(min(tid) FILTER (phase = 'begin'), min(tid)),
    min(ts_ns) FILTER (phase = 'begin'),
    min(ts_ns) FILTER (phase = 'end'),
    count(*) > 2 OR (count(*) = 2 AND min(phase) = max(phase)),
    bool_or(CASE WHEN phase = 'end' THEN has_failed(kind, attrs) ELSE false END),
    bool_or(CASE WHEN phase = 'end' THEN is_tail_call(kind, attrs) ELSE false END)
FROM shaped
WHERE span_id IS NOT NULL AND phase != 'instant' AND kind IN (SELECT unnest($kinds))
GROUP BY source, pid, kind, span_id
