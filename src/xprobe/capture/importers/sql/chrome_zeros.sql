-- Marks the events that a time of 0 shows to be unmeasured. One that is only a begin or an end takes
-- the time of the event before it on its thread, so that it still claims its own partner.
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
