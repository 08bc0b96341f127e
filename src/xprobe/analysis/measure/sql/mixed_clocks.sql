SELECT coalesce(starts.clock, 'monotonic') AS first, coalesce(ends.clock, 'monotonic') AS second
FROM samples
JOIN shapes AS starts ON starts.shape = start_shape
JOIN shapes AS ends ON ends.shape = end_shape
WHERE first != second AND {condition}
LIMIT 1
