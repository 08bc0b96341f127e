-- An id that is on more than two events gives one row, marked ambiguous, for the caller to redo.
INSERT INTO samples
SELECT
    min(if(phase = 'begin', shape, NULL)) AS start_shape,
    min(if(phase = 'end', shape, NULL)) AS end_shape,
    pid,
    coalesce(min(if(phase = 'begin', tid, NULL)), min(tid)),
    min(if(phase = 'begin', ts_ns, NULL)),
    min(if(phase = 'end', ts_ns, NULL)),
    count(*) > (start_shape IS NOT NULL)::INTEGER + (end_shape IS NOT NULL)::INTEGER,
    max(outcome_of(kind, phase, attrs))
    {lines}
FROM ({events})
WHERE span_id BETWEEN {first_id} AND {last_id}
GROUP BY id_scope, pid, span_id
