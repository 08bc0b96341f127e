-- Selects the GPU work of each stream in each window. Work that is too brief to be seen is added up
-- over each `least_ns` of the window, under the group of its longest.
SELECT
    number, source, pid, device, stream, min(from_ns), max(to_ns),
    arg_max(group_id, (to_ns - from_ns, start_line)), count(*), sum(to_ns - from_ns)
FROM {during}
GROUP BY
    number, source, pid, device, stream,
    if(to_ns - from_ns >= least_ns, -1 - start_line::BIGINT, from_ns // least_ns)
ORDER BY ALL
