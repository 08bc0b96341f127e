-- Samples with their latency, and the number of the measurement that each belongs to.
CREATE OR REPLACE VIEW measured AS
SELECT samples.*, end_ns - start_ns AS latency_ns, measurement
FROM samples
JOIN grouping_of_shapes ON shape = coalesce(start_shape, end_shape)
WHERE coalesce(end_ns - start_ns >= {min_duration_ns}, true)
