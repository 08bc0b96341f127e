-- Selects the events of API calls. Of nested calls that share a correlation id, it keeps only the
-- outermost: the first to begin, or the last to end. Calls that share an id and do not nest all stay.
WITH repeated AS (
    SELECT source, pid, correlation_id
    FROM ({events})
    WHERE correlation_id > 0
    GROUP BY ALL
    HAVING count(*) > 1
),
levelled AS (
    SELECT
        group_id, source, pid, tid, ts_ns, line, correlation_id, phase,
        sum(if(phase = 'begin', 1, -1)) OVER (
            PARTITION BY source, pid, correlation_id, tid
            ORDER BY ts_ns, phase, (facet IS NOT DISTINCT FROM 'driver') = (phase = 'begin'), line
            ROWS UNBOUNDED PRECEDING
        ) AS level
    FROM {grouped_events}
    SEMI JOIN repeated USING (source, pid, correlation_id)
    WHERE group_id IN ({group_ids})
)
SELECT group_id, source, pid, tid, ts_ns, line, correlation_id
FROM ({events}) ANTI JOIN repeated USING (source, pid, correlation_id)
UNION ALL
SELECT * EXCLUDE (phase, level) FROM levelled
WHERE {condition} AND level <= if(phase = 'begin', 1, 0)
