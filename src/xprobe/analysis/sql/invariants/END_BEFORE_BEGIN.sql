-- Selects the spans that end before they begin.
SELECT source, name, pid, start_ns
FROM {pairs} JOIN {groups} ON group_id = start_group
WHERE end_ns < start_ns
