-- Gives each item a `place` in the order of its key and lane. An end that lists one key several
-- times ends that many of the starts just before it, so each repeat is placed behind one of those.
WITH numbered AS (
    SELECT *, row_number() OVER of_key AS turn, (key, key_text, {lane}) AS whose
    FROM ({items})
    WINDOW of_key AS (PARTITION BY key, key_text, {lane} ORDER BY ts_ns, seq, line, is_start)
),
with_previous_end AS (
    SELECT *, lag(if(is_start, NULL, turn), 1, 0 IGNORE NULLS) OVER of_key AS previous_end
    FROM numbered
    WINDOW of_key AS (PARTITION BY whose ORDER BY turn)
),
with_start AS (
    SELECT
        *,
        min(turn) OVER of_event - (turn - min(turn) OVER of_event) - 1 AS start_turn,
        min(previous_end) OVER of_event AS end_before
    FROM with_previous_end
    WINDOW of_event AS (PARTITION BY whose, line, is_start)
)
SELECT *, if(NOT is_start AND start_turn > end_before, start_turn + 0.5, turn) AS place
FROM with_start
