-- Selects the longest times for which a device was idle, with the groups of the work around each.
SELECT period, device, busy_until_ns, start_ns - busy_until_ns AS idle_ns, previous_group, group_id
FROM {work}
WHERE start_ns > busy_until_ns
ORDER BY idle_ns DESC, period, device, busy_until_ns
LIMIT {most}
