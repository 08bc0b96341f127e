-- Counts all the ends, those on a thread that has a start too, and the most threads with ends that
-- any one process has. Work on a device is on no thread.
WITH threads AS (
    SELECT
        host, pid, count_if(NOT is_start) AS ends,
        bool_or(is_start) AND NOT bool_or(is_off_thread(0, tid, kind, device)) AS has_start
    FROM ({events})
    GROUP BY host, pid, tid
),
processes AS (
    SELECT
        sum(ends) AS all_ends, sum(if(has_start, ends, 0)) AS beside_starts,
        count_if(ends > 0) AS ending_threads
    FROM threads
    GROUP BY host, pid
)
SELECT sum(all_ends), sum(beside_starts), max(ending_threads) FROM processes
