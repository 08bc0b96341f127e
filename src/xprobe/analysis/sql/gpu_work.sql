-- Each piece of GPU work, with the latest end of all that began before it on its device.
CREATE OR REPLACE TABLE gpu_work AS
SELECT
    host, device, clock, start_shape AS shape, start_ns, end_ns,
    max(end_ns) OVER earlier AS busy_until_ns,
    arg_max(start_shape, end_ns) OVER earlier AS previous_shape
FROM samples
JOIN shapes ON shape = start_shape
JOIN sources USING (source)
WHERE kind IN ('kernel', 'memcpy', 'memset') AND end_ns >= start_ns
WINDOW earlier AS (
    PARTITION BY host, device, clock ORDER BY start_ns, end_ns, start_shape
    ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
)
