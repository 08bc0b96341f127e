-- Selects the two clocks of a pair whose ends are on different ones, if there is such a pair.
SELECT coalesce(starts.clock, 'monotonic') AS first, coalesce(ends.clock, 'monotonic') AS second
FROM {pairs}
JOIN {groups} AS starts ON starts.group_id = start_group
JOIN {groups} AS ends ON ends.group_id = end_group
WHERE first != second AND {condition}
LIMIT 1
