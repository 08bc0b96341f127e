-- Selects the span ids that are on more than one span of their process and kind.
SELECT source, min(name), pid, min(ts_ns)
FROM event_rows
WHERE span_id IS NOT NULL AND phase != 'instant'
GROUP BY source, pid, kind, span_id
HAVING count_if(phase = 'begin') > 1 OR count_if(phase = 'end') > 1
