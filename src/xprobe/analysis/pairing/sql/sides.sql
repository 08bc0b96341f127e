-- Selects the events of --from and of --to. One that both select comes twice, with `is_both` set.
-- `opening` is when the event's --window opened.
SELECT *, window_of(source, ts_ns) AS opening FROM (
    SELECT *, true AS is_start, {end} AS is_both
    FROM {grouped_events} JOIN sources USING (source) WHERE {start}
    UNION ALL
    SELECT *, false, {start}
    FROM {grouped_events} JOIN sources USING (source) WHERE {end}
)
