-- Numbers the starts and the ends of each lane in time order, from 1.
CREATE OR REPLACE TABLE ranked AS
SELECT
    lane, shape, pid, tid, ts_ns, is_start,
    count(*) FILTER (is_start) OVER so_far AS starts_so_far,
    count(*) FILTER (NOT is_start) OVER so_far AS ends_so_far
FROM ({events}) AS events
JOIN (
    SELECT *, row_number() OVER ()::INTEGER AS lane FROM (SELECT DISTINCT {lane} FROM ({events}))
) AS lanes ON {same_lane}
WINDOW so_far AS (PARTITION BY lane ORDER BY ts_ns, {ties}, is_start ROWS UNBOUNDED PRECEDING)
