-- Selects the spans of some event groups that overlap each window, in its process and on its clock.
-- `from_ns` and `to_ns` are their times within the window.
WITH near AS MATERIALIZED (
    -- This finds the few spans that any window may have, without comparing each with every window.
    SELECT own.*
    FROM (
        SELECT
            source, pid, tid, device, stream, coalesce(clock, 'monotonic') AS clock, kind, group_id,
            outcome, start_ns, end_ns, start_line
        FROM {pairs}
        JOIN {groups} ON group_id = start_group
        WHERE end_ns > start_ns AND group_id IN ({chosen})
    ) AS own
    ASOF JOIN {stretches} AS stretches
        ON stretches.source = own.source AND stretches.pid = own.pid AND end_ns > first_ns
    WHERE start_ns < last_ns
)
SELECT
    number, near.*, least_ns,
    greatest(start_ns, first_ns) - first_ns AS from_ns, least(end_ns, last_ns) - first_ns AS to_ns,
    start_ns <= first_ns AND end_ns >= last_ns AS encloses
FROM near
JOIN {windows} USING (source, pid, clock)
WHERE start_ns < last_ns AND end_ns > first_ns
