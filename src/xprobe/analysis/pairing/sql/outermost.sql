-- Of nested API calls that share an id, the outermost: the first to begin, or the last to end.
-- Calls that share one and do not nest all stay.
WITH repeated AS (
    SELECT source, pid, correlation_id
    FROM ({events})
    WHERE correlation_id > 0
    GROUP BY ALL
    HAVING count(*) > 1
),
levelled AS (
    SELECT
        shape, source, pid, tid, ts_ns, correlation_id, phase,
        sum(if(phase = 'begin', 1, -1)) OVER (
            PARTITION BY source, pid, correlation_id, tid
            ORDER BY ts_ns, phase, (facet IS NOT DISTINCT FROM 'driver') = (phase = 'begin'), line
            ROWS UNBOUNDED PRECEDING
        ) AS level
    FROM shaped
    SEMI JOIN repeated USING (source, pid, correlation_id)
    WHERE shape IN ({shapes})
)
SELECT shape, source, pid, tid, ts_ns, correlation_id
FROM ({events}) ANTI JOIN repeated USING (source, pid, correlation_id)
UNION ALL
SELECT * EXCLUDE (phase, level) FROM levelled WHERE {condition} AND level <= (phase = 'begin')::INTEGER
