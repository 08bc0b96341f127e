SELECT period, device, busy_until_ns, start_ns - busy_until_ns AS idle_ns, previous_shape, shape
FROM gpu_work
WHERE start_ns > busy_until_ns
ORDER BY idle_ns DESC, period, device, busy_until_ns
LIMIT {most}
