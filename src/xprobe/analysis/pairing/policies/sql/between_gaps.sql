-- Numbers the stretch of time between two gaps that each event is in. One inside a gap loses its key.
SELECT
    items.* REPLACE (if(ts_ns <= last_ns, NULL, key) AS key, if(ts_ns <= last_ns, NULL, key_text) AS key_text),
    coalesce(gaps.number, 0) AS lane_stretch
FROM ({items}) AS items
ASOF LEFT JOIN {gaps} AS gaps
    ON lane_host = gaps.host AND lane_pid = gaps.pid AND ts_ns >= first_ns
