-- Samples with their latency, and the keys of the measurement that each belongs to.
CREATE OR REPLACE VIEW measured AS
SELECT samples.*, end_ns - start_ns AS latency_ns, {key} AS measurement
FROM {samples} AS samples
JOIN grouping_of_shapes AS grouped ON grouped.shape = coalesce(start_shape, end_shape)
{joins}
WHERE coalesce(end_ns - start_ns >= {min_duration_ns}, true)
