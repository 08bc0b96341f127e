-- Selects what each collector had cost a thread, by each instant at which that thread has an event.
SELECT *{running}
FROM (
    SELECT source, pid, tid, ts_ns{at_instant}
    FROM {grouped_events}
    JOIN {hit_groups} USING (group_id)
    GROUP BY ALL
)
WINDOW so_far AS (PARTITION BY source, pid, tid ORDER BY ts_ns ROWS UNBOUNDED PRECEDING)
