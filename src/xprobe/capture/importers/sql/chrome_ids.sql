-- A pid or tid that is no number, such as "Spans", gets a negative one.
CREATE OR REPLACE TABLE chrome_numbers AS
SELECT text, coalesce(try_cast(text AS BIGINT), -row_number() OVER (ORDER BY text)) AS number
FROM (SELECT pid_text AS text FROM chrome UNION SELECT tid_text FROM chrome);

-- The process that GPU work belongs to: the one that made the call with its id, or else the busiest.
CREATE OR REPLACE TABLE chrome_callers AS
SELECT correlation_id, min(pid_text) AS caller
FROM chrome
WHERE kind = 'gpu_api'
    AND (SELECT count(DISTINCT pid_text) FROM chrome WHERE kind = 'gpu_api') > 1
GROUP BY correlation_id
HAVING min(pid_text) = max(pid_text);

CREATE OR REPLACE TABLE chrome_main AS
SELECT pid_text AS main
FROM chrome
WHERE NOT on_device AND ph != 'M'
GROUP BY pid_text
ORDER BY count(*) FILTER (kind = 'gpu_api') DESC, count(*) DESC, pid_text
LIMIT 1;

-- An E ends the latest B of its thread, whatever its name; async events go by category, id and name.
-- Counting up at each begin and down at each end puts the two next to each other on one level.
CREATE OR REPLACE TABLE chrome_ends AS
WITH ends AS (
    SELECT
        rowid AS row, ts_ns, name, ph IN ('B', 'b', 'S') AS is_begin,
        if(ph IN ('B', 'E'), [pid_text, tid_text], [pid_text, cat, async_id, name]) AS stack
    FROM chrome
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
