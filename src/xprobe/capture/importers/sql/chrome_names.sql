-- Selects a pid, a tid and a name for each process and each named thread. A process has a null tid.
WITH threads AS (
    SELECT DISTINCT pid_text, tid_text FROM chrome WHERE ph != 'M' AND NOT on_device
),
names AS (
    SELECT name AS what, pid_text, tid_text, args ->> 'name' AS name FROM chrome WHERE ph = 'M'
),
processes AS (SELECT DISTINCT pid_text FROM threads)
SELECT pids.number, NULL, any_value(name)
FROM processes
JOIN chrome_numbers AS pids ON pids.text = processes.pid_text
LEFT JOIN names ON names.pid_text = processes.pid_text AND what = 'process_name'
GROUP BY pids.number
UNION ALL
SELECT pids.number, tids.number, coalesce(name, threads.tid_text)
FROM threads
JOIN chrome_numbers AS pids ON pids.text = threads.pid_text
JOIN chrome_numbers AS tids ON tids.text = threads.tid_text
LEFT JOIN names
    ON names.pid_text = threads.pid_text AND names.tid_text = threads.tid_text
    AND what = 'thread_name'
WHERE name IS NOT NULL OR try_cast(threads.tid_text AS BIGINT) IS NULL
