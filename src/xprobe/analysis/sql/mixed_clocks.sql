SELECT starts.clock, ends.clock
FROM samples
JOIN shapes AS starts ON starts.shape = start_shape
JOIN shapes AS ends ON ends.shape = end_shape
WHERE starts.clock != ends.clock AND start_shape IN (SELECT shape FROM grouping_of_shapes)
LIMIT 1
