-- Selects each start, with the number of the end that it takes under first-after. Start number i
-- takes the first end that is neither before it nor taken: if r(i) ends precede it, that is number
-- max(r(i) + 1, taken(i - 1) + 1), which unrolls to i + max(r(k) + 1 - k) for k <= i.
SELECT
    *,
    starts_so_far + max(ends_so_far + 1 - starts_so_far) OVER so_far AS taken,
    lead(ts_ns) OVER so_far AS next_start_ns
FROM {ranked}
WHERE is_start
WINDOW so_far AS (PARTITION BY lane ORDER BY starts_so_far ROWS UNBOUNDED PRECEDING)
