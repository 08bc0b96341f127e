-- Marks every event at time 0 as unmeasured, in a trace whose clock does not start there. Such an
-- event takes the time of the one before it on its thread. So a begin or an end still pairs with its
-- own partner, and does not shift the other pairs.
UPDATE chrome
SET unmeasured = true, ts_ns = coalesce(earlier_ns, ts_ns)
FROM (
    SELECT
        rowid AS row,
        last_value(nullif(ts_ns, 0) IGNORE NULLS) OVER (PARTITION BY pid_text, tid_text ORDER BY rowid)
            AS earlier_ns
    FROM chrome
    WHERE ph != 'M'
)
WHERE row = chrome.rowid AND xprobe IS NULL AND ts_ns = 0
