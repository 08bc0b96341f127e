-- Pairs the begin and the end that share a span id.
-- An id that is on more events than that gives one row, marked ambiguous, for the caller to redo.
SELECT
    min(if(is_start, group_id, NULL)) AS start_group,
    if(start_group IS NULL, NULL, pid) AS start_pid,
    min(if(is_start, tid, NULL)) AS start_tid,
    min(if(is_start, ts_ns, NULL)) AS start_ns,
    min(if(is_start, line, NULL)) AS start_line,
    min(if(is_start, NULL, group_id)) AS end_group,
    if(end_group IS NULL, NULL, pid) AS end_pid,
    min(if(is_start, NULL, tid)) AS end_tid,
    min(if(is_start, NULL, ts_ns)) AS end_ns,
    min(if(is_start, NULL, line)) AS end_line,
    span_id AS key,
    count(*) > (start_group IS NOT NULL)::INTEGER + (end_group IS NOT NULL)::INTEGER AS ambiguous,
    max(outcome_of(kind, phase, attrs)) AS outcome
FROM ({events})
WHERE span_id BETWEEN {first_id} AND {last_id}
GROUP BY id_scope, pid, span_id
