-- Selects each start, with the number of the end that nearest.py chose for it.
SELECT *, lead(ts_ns) OVER (PARTITION BY lane ORDER BY starts_so_far) AS next_start_ns
FROM (SELECT * FROM {ranked} WHERE is_start)
LEFT JOIN read_csv(
    '{path}', header = true, auto_detect = false,
    columns = {{lane: 'INTEGER', starts_so_far: 'BIGINT', taken: 'BIGINT'}}
) USING (lane, starts_so_far)
