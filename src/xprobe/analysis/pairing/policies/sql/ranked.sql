-- Numbers the starts and the ends of each lane in time order, from 1.
-- DuckDB takes quadratic time over a running count with a FILTER, and linear time over a sum.
SELECT
    lane, group_id, pid, tid, ts_ns, line, is_start,
    (sum(is_start::INTEGER) OVER so_far)::BIGINT AS starts_so_far,
    row_number() OVER so_far - starts_so_far AS ends_so_far
FROM ({events}) AS events
JOIN (
    SELECT *, row_number() OVER ()::INTEGER AS lane FROM (SELECT DISTINCT {lane} FROM ({events}))
) AS lanes ON {same_lane}
WINDOW so_far AS (PARTITION BY lane ORDER BY ts_ns, {ties}, is_start ROWS UNBOUNDED PRECEDING)
