-- Makes the tables from which chrome_events.sql takes each event's pid, tid and span id.

-- This gives each pid and tid a number. One that is text, such as "Spans", gets a negative number.
CREATE OR REPLACE TABLE chrome_numbers AS
SELECT text, coalesce(try_cast(text AS BIGINT), -row_number() OVER (ORDER BY text)) AS number
FROM (SELECT pid_text AS text FROM chrome UNION SELECT tid_text FROM chrome);

-- Finds the one process that makes GPU calls, or the busiest process if none does, because a trace
-- does not say which process GPU work belongs to. The table is empty if several make GPU calls.
CREATE OR REPLACE TABLE chrome_main AS
SELECT pid_text AS main
FROM chrome
WHERE NOT on_device AND ph != 'M'
    AND (SELECT count(DISTINCT pid_text) FROM chrome WHERE kind = 'gpu_api') <= 1
GROUP BY pid_text
ORDER BY count(*) FILTER (kind = 'gpu_api') DESC, count(*) DESC, pid_text
LIMIT 1;

-- Maps a correlation id to the only process that has a call with it. This places GPU work where
-- several processes make GPU calls.
CREATE OR REPLACE TABLE chrome_callers AS
SELECT correlation_id, min(pid_text) AS caller
FROM chrome
WHERE kind = 'gpu_api' AND NOT EXISTS (FROM chrome_main)
GROUP BY correlation_id
HAVING min(pid_text) = max(pid_text);

-- Maps a device to the only process that is known to use it. This places GPU work whose correlation
-- id is on calls of several processes.
CREATE OR REPLACE TABLE chrome_owners AS
SELECT device, min(caller) AS owner
FROM chrome JOIN chrome_callers USING (correlation_id)
WHERE on_device
GROUP BY device
HAVING min(caller) = max(caller);

-- Finds the begin of each end. An `E` ends the latest open `B` of its thread. That `B` must also
-- have the same name, unless the thread has an `E` whose name no `B` has. Async events are paired
-- by process, category, id and name. Counting up at each begin and down at each end gives the two
-- the same level, on which they are then next to each other.
CREATE OR REPLACE TABLE chrome_ends AS
WITH loosely_named AS (
    SELECT DISTINCT pid_text, tid_text, true AS is_loose
    FROM (FROM chrome WHERE ph = 'E')
    ANTI JOIN (FROM chrome WHERE ph = 'B') USING (pid_text, tid_text, name)
),
ends AS (
    SELECT
        chrome.rowid AS row, ts_ns, name, ph IN ('B', 'b', 'S') AS is_begin,
        if(
            ph IN ('B', 'E'),
            [pid_text, tid_text, if(is_loose, NULL, name)],
            [pid_text, cat, async_id, name]
        ) AS stack
    FROM chrome
    LEFT JOIN loosely_named USING (pid_text, tid_text)
    WHERE ph IN ('B', 'E', 'b', 'e', 'S', 'F')
),
levelled AS (
    SELECT
        *,
        (NOT is_begin)::INTEGER + sum(if(is_begin, 1, -1)) OVER (
            PARTITION BY stack ORDER BY ts_ns, row ROWS UNBOUNDED PRECEDING
        ) AS level
    FROM ends
)
SELECT row, lag(row) OVER same_level AS begin_row, lag(name) OVER same_level AS begin_name
FROM levelled
WINDOW same_level AS (PARTITION BY stack, level ORDER BY ts_ns, row)
QUALIFY NOT is_begin;
