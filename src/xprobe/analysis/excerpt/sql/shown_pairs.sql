-- Selects each whole pair, with what a timeline or the view `pairs` shows of it.
SELECT
    {name} AS name, {match} AS match, {key}::JSON AS key, all_values::JSON AS all_values,
    {label} AS label, source, clock, start_group, start_pid, start_tid, start_ns, start_line,
    end_group, end_pid, end_tid, end_ns, end_line, ambiguous
FROM ({pairs})
JOIN (SELECT group_id AS start_group, source, clock FROM {groups}) USING (start_group)
WHERE end_ns IS NOT NULL
