-- Start number i takes the first end that is neither before it nor taken: if r(i) ends precede it,
-- that is number max(r(i) + 1, taken(i - 1) + 1), which unrolls to i + max(r(k) + 1 - k) for k <= i.
INSERT INTO samples BY NAME
WITH ranked AS MATERIALIZED (
    SELECT
        {lane}, shape, tid AS own_tid, ts_ns, is_start,
        count(*) FILTER (is_start) OVER so_far AS starts_so_far,
        count(*) FILTER (NOT is_start) OVER so_far AS ends_so_far
    FROM ({events})
    -- A start goes before an end of the same time, unless one event is both.
    WINDOW so_far AS (
        PARTITION BY {lane} ORDER BY ts_ns, NOT (is_start OR is_both), seq, line, is_start
        ROWS UNBOUNDED PRECEDING
    )
),
starts AS (
    SELECT
        *,
        starts_so_far + max(ends_so_far + 1 - starts_so_far) OVER so_far AS taken,
        lead(ts_ns) OVER so_far AS next_start_ns
    FROM ranked
    WHERE is_start
    WINDOW so_far AS (PARTITION BY {lane} ORDER BY starts_so_far ROWS UNBOUNDED PRECEDING)
),
ends AS (SELECT *, ends_so_far AS taken FROM ranked WHERE NOT is_start)
SELECT
    starts.shape AS start_shape,
    ends.shape AS end_shape,
    pid,
    coalesce(starts.own_tid, ends.own_tid) AS tid,
    starts.ts_ns AS start_ns,
    ends.ts_ns AS end_ns,
    coalesce(ends.ts_ns > next_start_ns, false) AS ambiguous
FROM starts
FULL JOIN ends USING ({lane}, taken)
