-- Marks as ambiguous the pairs that were made while another instance of their key was in flight.
-- The sign of that is an unmatched start before them and an unmatched end after them: the end did
-- come, but later starts had taken the key meanwhile.
WITH placed AS NOT MATERIALIZED (
    SELECT
        rowid AS row, key_turn, (key, key_text, {lane}) AS whose,
        CASE WHEN end_ns IS NULL THEN 'start' WHEN start_ns IS NULL THEN 'end' END AS unmatched
    FROM {table}
    WHERE key IS NOT NULL OR key_text IS NOT NULL
),
shared AS (
    SELECT whose FROM placed
    WHERE unmatched IS NOT NULL
    GROUP BY whose
    HAVING min(key_turn) FILTER (unmatched = 'start') < max(key_turn) FILTER (unmatched = 'end')
)
UPDATE {table} SET ambiguous = true
WHERE rowid IN (
    SELECT row FROM placed SEMI JOIN shared USING (whose)
    WINDOW of_key AS (PARTITION BY whose ORDER BY key_turn)
    QUALIFY unmatched IS NULL
        AND lag(unmatched IGNORE NULLS) OVER of_key = 'start'
        AND lead(unmatched IGNORE NULLS) OVER of_key = 'end'
)
