-- Selects the longest spans of each thread in each window, outermost first. The threads are those
-- that were asked for, and those that called the GPU. Of the spans around all of a window, only
-- the innermost is kept.
WITH on_threads AS NOT MATERIALIZED (
    FROM {during} WHERE NOT is_off_thread(outcome, tid, kind, device)
),
wanted AS (
    SELECT number, source, pid, tid FROM {threads}
    UNION
    SELECT number, source, pid, tid FROM on_threads WHERE kind = 'gpu_api'
),
visible AS (
    FROM on_threads
    SEMI JOIN wanted USING (number, source, pid, tid)
    WHERE to_ns - from_ns >= least_ns
    QUALIFY NOT encloses OR 1 = row_number() OVER (
        PARTITION BY number, source, pid, tid, encloses ORDER BY start_ns DESC, end_ns, start_line
    )
)
SELECT number, source, pid, tid, from_ns, to_ns, group_id
FROM visible
QUALIFY row_number() OVER (
    PARTITION BY number, source, pid, tid ORDER BY to_ns - from_ns DESC, start_line
) <= {most}
ORDER BY number, source, pid, tid, from_ns, to_ns DESC, start_ns, start_line
