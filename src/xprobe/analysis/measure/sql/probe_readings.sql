-- For each instant at which a thread has an event, what each collector had cost that thread by then.
CREATE OR REPLACE VIEW probe_readings AS
SELECT *{running}
FROM (
    SELECT source, pid, tid, ts_ns{at_instant}
    FROM shaped
    JOIN hit_shapes USING (shape)
    GROUP BY ALL
)
WINDOW so_far AS (PARTITION BY source, pid, tid ORDER BY ts_ns ROWS UNBOUNDED PRECEDING)
