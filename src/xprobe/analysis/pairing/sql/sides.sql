SELECT *, window_of(source, ts_ns) AS opening FROM (
    SELECT *, true AS is_start, {end} AS is_both FROM shaped JOIN sources USING (source) WHERE {start}
    UNION ALL
    SELECT *, false, {start} FROM shaped JOIN sources USING (source) WHERE {end}
)
