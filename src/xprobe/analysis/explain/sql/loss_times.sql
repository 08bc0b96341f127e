-- Lists, for each source and in order, when each loss was noticed and when it may have begun.
WITH taken AS (
    SELECT source, ts_ns FROM event_rows WHERE kind IN ({kernel_kinds}) AND phase != 'begin'
),
lagged AS (
    SELECT *, noticed_ns - {lag_ns} AS lagged_ns FROM {losses}
)
SELECT
    lagged.source,
    list(noticed_ns ORDER BY noticed_ns),
    list(if(is_kernel, coalesce(ts_ns, lagged_ns), lagged_ns) ORDER BY noticed_ns)
FROM lagged
ASOF LEFT JOIN taken ON taken.source = lagged.source AND lagged_ns >= ts_ns
GROUP BY lagged.source
